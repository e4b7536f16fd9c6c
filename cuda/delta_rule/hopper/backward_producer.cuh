// The last warpgroup of the backward kernel: all of its traffic with global memory.
#pragma once

#include "cuda/delta_rule/hopper/backward_memory.cuh"

namespace chunkwise::kernels::delta_rule::hopper {

template <class Memory>
struct BackwardProducer {
  static constexpr int kStages = Memory::kStages;

  const BackwardSweep& sweep;
  const Work& work;
  Memory& memory;

  CW_DEVICE void run() const {
    const int warp = warp_role();
    const int steps = work.segment.chunks();
    if (steps == 0) return;
    if (warp == kCopyWarp) {
      if (elect_one()) copy_tiles(steps);
    } else if (warp == kGateWarp) {
      copy_scalars(steps);
    } else if (sweep.normalize && !Memory::kWorkersNormalize) {
      normalize(steps);
    }
  }

  /// The last two warps have a thread for each token. They keep r for the gradients. (D15)
  CW_DEVICE void normalize(int steps) const {
    const int row = thread_index() % kTile;
    for (int step = 0; step < steps; ++step) {
      memory.input_pipeline.while_raw(step, [&](int slot) {
        const float r_k = normalize_row(memory.stages[slot].K, row);
        const float r_q = normalize_row(memory.stages[slot].Q, row);
        memory.inverse_norms[slot].k[row] = r_k;
        memory.inverse_norms[slot].q[row] = r_q;
      });
    }
  }

  /// Within a step the workers release the middle first, and then the stage.
  CW_DEVICE void copy_tiles(int steps) const {
    load_middle(0);
    for (int step = 0; step < smaller(kStages, steps); ++step) load_stage(step);
    for (int step = 0; step < steps; ++step) {
      if (step + 1 < steps) prefetch(step + 1);
      drain_middle(step);
      if (step + 1 < steps) load_middle(step + 1);
      drain_stage(step);
      if (step + kStages < steps) load_stage(step + kStages);
      if constexpr (Memory::kGradients) turn(step).end();
    }
  }

  CW_DEVICE Turn turn(int step) const {
    return sweep.key_sums.turn(sweep.part(work), work.segment, chunk_at(step));
  }

  CW_DEVICE void load_stage(int step) const {
    auto& pipeline = memory.input_pipeline;
    auto& in = memory.stages[pipeline.slot(step)];
    Barrier& keys = pipeline.key_barrier(step, sweep.normalize);
    sweep.k.load(in.K, rows(step), work.key_head, 0, keys, sweep.reads_once());
    sweep.q.load(in.Q, rows(step), work.key_head, 0, keys, sweep.reads_once());
    sweep.d_o.load(in.dO, rows(step), work.head, first_value_tile(), pipeline.full_barrier(step),
                   sweep.reads_once());
    pipeline.loads_started(step, sweep.normalize);
  }

  CW_DEVICE void drain_stage(int step) const {
    const Turn own = turn(step);
    if constexpr (Memory::kGradients) own.wait();
    memory.input_pipeline.wait_released(step);
    if constexpr (Memory::kGradients) {
      const auto& in = memory.stages[memory.input_pipeline.slot(step)];
      own.write(sweep.dq, in.Q, rows(step), 0);
      own.write(sweep.dk, in.K, rows(step), 0);
      wait_for_stores();
    }
  }

  CW_DEVICE void load_middle(int step) const {
    auto& middle = memory.middle;
    Barrier& full = memory.middle_pipeline.full_barrier(step);
    const int chunk = chunk_at(step);
    const std::byte* const inverse = sweep.checkpoints.factors(work, chunk);
    fetch(middle.inverse, inverse, full);
    if constexpr (Memory::kGradients) {
      fetch(middle.S, sweep.checkpoints.state(work, chunk), full);
      sweep.v.load(middle.V, rows(step), work.head, first_value_tile(), full, sweep.reads_once());
      wait_for_stores();  // The last dV has been stored.
    }
    fetch(middle.dV[0], inverse + kImageBytes, full);
    memory.middle_pipeline.fill(step);
  }

  CW_DEVICE void drain_middle(int step) const {
    memory.middle_pipeline.wait_released(step);
    if constexpr (Memory::kGradients) {
      sweep.dv.store(memory.middle.dV, rows(step), work.head, first_value_tile());
    }
  }

  /// Inputs with a single buffer must load quickly once it is free, so they are prefetched into the
  /// L2 cache.
  CW_DEVICE void prefetch(int step) const {
    const int chunk = chunk_at(step);
    prefetch_bytes(sweep.checkpoints.factors(work, chunk), Kept::kFactorBytes);
    if constexpr (Memory::kGradients) {
      prefetch_bytes(sweep.checkpoints.state(work, chunk), sizeof memory.middle.S);
      sweep.v.template prefetch<Memory::kValueTiles>(rows(step), work.head, first_value_tile());
    }
    if constexpr (kStages == 1) {
      sweep.k.template prefetch<Memory::kKeyTiles>(rows(step), work.key_head, 0);
      sweep.q.template prefetch<Memory::kKeyTiles>(rows(step), work.key_head, 0);
      sweep.d_o.template prefetch<Memory::kValueTiles>(rows(step), work.head, first_value_tile());
    }
  }

  /// Loads the gates kStages steps ahead of the step whose dbeta and dg it stores.
  CW_DEVICE void copy_scalars(int steps) const {
    memory.middle_pipeline.fill(0);
    for (int ahead = 0; ahead < steps + kStages; ++ahead) {
      const GateInputs inputs = read_gates(sweep, work, chunk_at(smaller(ahead, steps - 1)));
      if (ahead >= kStages) finish_scalars(ahead - kStages);
      if (ahead >= steps) continue;
      memory.input_pipeline.wait_free(ahead);
      write_gates(memory.gates[memory.input_pipeline.slot(ahead)], inputs, sweep.scale);
      memory.input_pipeline.fill(ahead);
    }
  }

  CW_DEVICE void finish_scalars(int step) const {
    memory.middle_pipeline.wait_released(step);
    if constexpr (Memory::kGradients) {
      write_scalars(sweep.dbeta, rows(step), sweep.part(work),
                    sum_vectors(memory.sums.dbeta));  // (D12)
      if (sweep.gated())
        write_scalars(sweep.dg, rows(step), sweep.part(work), gate_gradient(memory.sums));
    }
    memory.middle_pipeline.fill(step + 1);  // The workers may now overwrite the sums.
  }

  CW_DEVICE int chunk_at(int step) const { return work.segment.chunk_from_end(step); }
  CW_DEVICE ChunkRows rows(int step) const { return rows_of(work.segment, chunk_at(step)); }
  CW_DEVICE int first_value_tile() const { return work.slice * Memory::kValueTiles; }
};

}  // namespace chunkwise::kernels::delta_rule::hopper
