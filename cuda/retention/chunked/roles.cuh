// Retention's one chunked kernel, role by role: the delta rule's forward kernel without the solve.
//
//     producer ---- Q, K, V ----> scorer ---- P ----> carriers ---- O ----> producer
//
// Each carrier keeps 64 columns of the state in its registers, and computes every product
// transposed. A sweep backwards only has other weights. The labels are those of docs/retention.md.
#pragma once

#include "cuda/io/scalars.cuh"
#include "cuda/retention/chunked/sweep.cuh"
#include "cuda/schedule/scheduler.cuh"
#include "cuda/sweep/linear_chunk.cuh"

namespace chunkwise::kernels::retention::CW_RUNG {

/// The powers of gamma that a chunk needs, and the scale. They depend on its length alone.
struct Weights {
  Vector read;   ///< Of the state, for each query.
  Vector write;  ///< Of each value, in the state.
  float whole;   ///< Of the state, over the chunk.

  CW_DEVICE void set(int i, int tokens, float log_gamma, const ChunkedSweep& sweep) {
    const auto power = [&](int n) {
      return n >= 0 ? fast_exp2(log_gamma * static_cast<float>(n)) : 0.0f;
    };
    const float from_start = sweep.scale * power(i + 1);
    const float to_end = power(tokens - 1 - i);
    read[i] = sweep.backward ? to_end : from_start;
    write[i] = sweep.backward ? from_start : to_end;
    // An error here would repeat in every chunk.
    if (i == 0) whole = std::exp2(log_gamma * static_cast<float>(tokens));
  }
};

template <class T, int kKeyTiles>
struct Memory {
  using Tile = SharedTile<T>;
  using Scheduler = SerialScheduler;
  static constexpr int kStages = (kHopper ? 2 : 1) * (kKeyTiles == 4 ? 1 : 2);
  static constexpr int kScores = kHopper ? 2 : 1;

  struct Stage {
    Tile Q[kKeyTiles];
    Tile K[kKeyTiles];
    Tile V[kValueTiles];  ///< O overwrites it.
  };

  Stage stages[kStages];
  Tile P[kScores];
  Vector P_units[kScores];  ///< In float16: see tile/range.cuh.
  Weights of_full_chunk, of_last_chunk;
  float by_distance[2 * kTile];  ///< P's weight at row i and column j is entry 64 + i - j.
  Pipeline<kStages> input_pipeline;
  Pipeline<kScores> score_pipeline;
  Scheduler::Shared schedule;

  CW_DEVICE auto pipelines() { return std::tie(input_pipeline, score_pipeline); }
};

template <class T, int kKeyTiles>
struct ChunkSteps : BlockAtWork<ChunkedSweep, Memory<T, kKeyTiles>> {
  using Base = BlockAtWork<ChunkedSweep, Memory<T, kKeyTiles>>;
  using Base::memory, Base::steps, Base::sweep, Base::work;

  CW_DEVICE auto& stage_at(int step) const {
    return memory.stages[memory.input_pipeline.slot(step)];
  }

  // There are one or two key slices. A division here would delay every load.
  CW_DEVICE int key_slice() const { return work.slice & (sweep.key_slices - 1); }
  CW_DEVICE int value_slice() const { return work.slice >> (sweep.key_slices - 1); }
  CW_DEVICE int first_value_tile() const { return value_slice() * kValueTiles; }

  /// The first warpgroup does this before any other work.
  CW_DEVICE void set_weights() const {
    const float log_gamma = to_base_two(sweep.decay.of_head(work.head));
    const int i = thread_index();
    if (i < kTile) {
      memory.of_full_chunk.set(i, kTile, log_gamma, sweep);
      memory.of_last_chunk.set(i, (work.segment.tokens - 1) % kTile + 1, log_gamma, sweep);
    }
    const int age = sweep.backward ? kTile - i : i - kTile;
    memory.by_distance[i] =
        age >= 0 ? sweep.scale * fast_exp2(log_gamma * static_cast<float>(age)) : 0.0f;
  }

  CW_DEVICE StateWindow window(int tile) const {
    return {first_value_tile() + tile, key_slice() * kKeyTiles};
  }

  /// Takes one tile of the state's columns through a chunk.
  CW_DEVICE void carry(int step, int tile, Accumulator (&S)[kKeyTiles]) const {
    auto& in = stage_at(step);
    const Weights& weights =
        step != (sweep.backward ? 0 : steps() - 1) ? memory.of_full_chunk : memory.of_last_chunk;
    memory.input_pipeline.wait_full(step);
    if (sweep.summarizes()) {
      update_state(S, in, in.V[tile], weights);
    } else {
      const int slot = memory.score_pipeline.slot(step);
      output_and_update(
          S, in, in.V[tile], weights,
          scores_at(memory.score_pipeline, step, memory.P[slot], memory.P_units[slot]));
    }
    memory.input_pipeline.release(step);  // The producer may now store O and overwrite K.
  }

  CW_DEVICE void score(int step) const {
    Accumulator P;
    memory.input_pipeline.wait_full(step);
    multiply_rows(P, stage_at(step).Q, stage_at(step).K);
    memory.score_pipeline.wait_free(step);
    wait_for(P);
    const float* const weight = &memory.by_distance[kTile];
    P = P * make_tile([&](int i) { return weight[row_of(i) - column_of(i)]; });  // (R4)
    const auto scores = addend<T>(P);
    const int slot = memory.score_pipeline.slot(step);
    store(memory.P[slot], scores.rounded);
    scores.store_units(memory.P_units[slot]);
    fence_async();
    memory.score_pipeline.fill(step);
  }

  CW_DEVICE void load_stage(int step) const {
    auto& in = stage_at(step);
    const ChunkRows rows = sweep.rows_at(work, step);
    auto&& full = memory.input_pipeline.full_barrier(step);
    sweep.key.load(in.K, rows, work.head, key_slice() * kKeyTiles, full);
    if (!sweep.summarizes()) sweep.query.load(in.Q, rows, work.head, key_slice() * kKeyTiles, full);
    wait_for_stores();  // The last O in this stage has been stored, so V may overwrite it.
    sweep.value.load(in.V, rows, work.head, first_value_tile(), full);
    memory.input_pipeline.fill(step);
  }

  CW_DEVICE void drain_stage(int step) const {
    if (sweep.summarizes()) return;
    const Turn own = turn(step);
    own.wait();
    own.write(sweep.out, stage_at(step).V, sweep.rows_at(work, step), first_value_tile());
  }

  CW_DEVICE void end_drain(int step) const {
    if (sweep.key_slices > 1 && !sweep.summarizes()) turn(step).end();
  }

  CW_DEVICE Turn turn(int step) const {
    return sweep.sums.turn(work.head * sweep.key_slices + key_slice(), work.segment,
                           sweep.chunk_at(work, step), value_slice());
  }
};

}  // namespace chunkwise::kernels::retention::CW_RUNG
