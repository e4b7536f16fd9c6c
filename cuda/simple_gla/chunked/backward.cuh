// The chunked backward pass: one sweep from the last chunk to the first, which reads each chunk's S
// from its checkpoint and writes every gradient. E, the gradient of the state, stays in registers.
//
// There is a worker for each panel. The workers go through a chunk in step, in two phases:
//
//     by panel   each finds its own panel's P, M and dV, and updates its E
//     by side    one sums dQ over the panels, and the other dK. A lone worker does both.
//
// The labels are those of docs/retention.md and docs/simple-gla.md. In float16 each operand also
// has units, which tile/range.cuh explains; in bfloat16 they are all 1, and compile to nothing.
#pragma once

#include "cuda/schedule/scheduler.cuh"
#include "cuda/simple_gla/chunked/sweep.cuh"
#include "cuda/simple_gla/chunked/weights.cuh"

namespace chunkwise::kernels::simple_gla::CW_RUNG {

enum class Side : std::uint8_t { queries, keys };

/// A panel's terms of dg, for gate_gradient(). (G5)
template <int kKeyTiles>
struct GateSums {
  Vector from_token[kKeyTiles + 1];  ///< Each key tile's share of a, and then rowsum(N).
  Vector after_token[kKeyTiles];     ///< Each key tile's share of b.
  Vector columns[4];                 ///< Each warp's share of colsum(N).
  float whole_chunk[4];              ///< Each warp's share of y_C <E, S>.
};

template <class Element, int kKeys>
struct BackwardMemory {
  using T = Element;
  using Tile = SharedTile<T>;
  using Scheduler = SerialScheduler;
  static constexpr int kKeyTiles = kKeys;
  static constexpr int kStages = kHopper ? 2 : 1;

  struct Stage {
    Tile Q[kKeyTiles];  ///< dQ overwrites it.
    Tile K[kKeyTiles];  ///< dK overwrites it.
    Tile dO[kPanels][1];
    Tile V[kPanels][1];  ///< dV overwrites it.
  };

  Stage stages[kStages];
  /// Transposed. Only the second half of a step reads it, so one buffer is enough.
  Tile S[kPanels][kKeyTiles];
  Tile E[kPanels][kKeyTiles];  ///< Transposed: the workers' registers, in 16 bits.
  Tile scores[kPanels];        ///< P, and later M. Both have the scale.
  ChunkDecays decays[kStages][kPanels];
  GateSums<kKeyTiles> sums[kStages][kPanels];
  SharedUnit<T> E_unit[kPanels], P_unit[kPanels], M_unit[kPanels];
  Panels panels;
  Pipeline<kStages> input_pipeline;
  Pipeline<1> state_pipeline;  ///< S is free again when the step's inputs are released.
  Scheduler::Shared schedule;

  CW_DEVICE auto pipelines() { return std::tie(input_pipeline, state_pipeline); }
};

template <class Memory>
struct Worker {
  using T = Memory::T;
  using Stage = Memory::Stage;
  static constexpr int kKeyTiles = Memory::kKeyTiles;
  using Sums = GateSums<kKeyTiles>;

  const BackwardSweep& sweep;
  Memory& memory;
  int index;                 ///< Which worker, and which panel is its own.
  Accumulator E[kKeyTiles];  ///< Transposed.

  CW_DEVICE const Panel& panel() const { return memory.panels.at[index]; }
  CW_DEVICE bool has_panel() const { return index < memory.panels.count; }

  CW_DEVICE void start() { load_state(E, sweep.first_state(panel()), panel().window()); }

  CW_DEVICE void finish() const {
    if (has_panel()) store_state(sweep.last_state(panel()), E, panel().window());
  }

  /// Takes E back through a chunk, and leaves dQ, dK and dV in its stage.
  CW_DEVICE void take_step(int step) {
    Stage& in = memory.stages[memory.input_pipeline.slot(step)];
    Operand<T> dV{};
    if (has_panel()) publish_E();
    memory.input_pipeline.wait_full(step);
    if (has_panel()) dV = panel_phase(step, in);
    fence_async();
    sync_first_groups<kPanels>();  // Every panel's M and E are complete.
#pragma unroll 1
    for (int p = 0; p < kKeyTiles; ++p) side_phase(step, in, p);
    if (has_panel()) store(transposed(in.V[index][0]), dV);
    fence_async();
    memory.input_pipeline.release(step);  // The producer may now store the gradients.
  }

  CW_DEVICE void publish_E() const {
    const float unit = memory.E_unit[index].choose(E);
    unrolled<kKeyTiles>([&](int p) { store(memory.E[index][p], narrow<T>(per(unit) * E[p])); });
  }

  /// Returns dV, transposed.
  CW_DEVICE Operand<T> panel_phase(int step, const Stage& in) {
    const ChunkDecays& decays = decays_at(step, index);
    Sums& sums = sums_at(step, index);
    const Operand<T> M = publish_P(in, decays, sums);
    fence_async();
    sync_group();  // P and E are complete.
    const Operand<T> dV = value_gradient(in, decays);
    sync_group();  // No warp still reads P.
    store(memory.scores[index], M);

    memory.state_pipeline.wait_full(step);
    const float whole_chunk = decays.y_last() * (S_unit(step, index) * E_dot_S());  // (G5)
    if (lane() == 0) sums.whole_chunk[warp_in_group()] = whole_chunk;
    update_E(in, decays);
    return dV;
  }

  /// Stores P and the sums of N, and returns M.
  CW_DEVICE Operand<T> publish_P(const Stage& in, const ChunkDecays& decays, Sums& sums) const {
    Accumulator QK;
    Accumulator dP;
    multiply_rows(QK, in.Q, in.K);
    multiply_rows(dP, in.dO[index], in.V[index]);
    const Accumulator D = sweep.scale * PairDecays(decays).D();
    wait_for(QK, dP);
    store(memory.scores[index], memory.P_unit[index].round(lower(D * QK)));  // (R4)
    const Accumulator M = lower(D * dP);

    const Accumulator N = strict_lower(M * QK);  // (G5)
    store_row_sums(sums.from_token[kKeyTiles], N);
    sums.columns[warp_in_group()].pairs[lane()] = warp_column_sums(N);
    return memory.M_unit[index].round(M);
  }

  /// dV = f * (K E) + P' dO, transposed. (R9)
  CW_DEVICE Operand<T> value_gradient(const Stage& in, const ChunkDecays& decays) const {
    Accumulator dV = memory.E_unit[index].get() * row_products(memory.E[index], in.K) * decays.f;
    add_in_units<T>(dV, memory.P_unit[index].get(),
                    [&] { multiply_add(dV, transposed(in.dO[index][0]), memory.scores[index]); });
    wait_for(dV);
    return narrow<T>(dV);
  }

  /// This warp's share, in the unit of S.
  CW_DEVICE float E_dot_S() const {
    RowSums sum;
    unrolled<kKeyTiles>([&](int p) { sum.add(E[p] * widen(load(memory.S[index][p]))); });
    return sum.warp_total();
  }

  /// E <- y_C E + Q' (y * dO).
  CW_DEVICE void update_E(const Stage& in, const ChunkDecays& decays) {
    const Weights weights = Weights::of(decays, /*backward=*/true);
    start_state_update(E, load(transposed(in.dO[index][0])), in.Q, weights);
    wait_for(E);
  }

  /// Overwrites tile p of Q and K with their gradients.
  CW_DEVICE void side_phase(int step, Stage& in, int p) const {
    if constexpr (kPanels == 1) {
      const Operand<T> dQ = key_gradient<Side::queries>(step, in, p);
      const Operand<T> dK = key_gradient<Side::keys>(step, in, p);
      sync_group();  // No warp still reads these tiles, nor after the last tile V, E or M.
      store(in.Q[p], dQ);
      store(in.K[p], dK);
    } else {
      const Operand<T> own = index == 0 ? key_gradient<Side::queries>(step, in, p)
                                        : key_gradient<Side::keys>(step, in, p);
      sync_first_groups<kPanels>();  // Likewise.
      store(index == 0 ? in.Q[p] : in.K[p], own);
    }
  }

  /// Tile p of dQ = y * (dO S') + M K (R7), or of dK = f * (V E') + M' Q (R8), summed over the
  /// panels. The first term, dotted with Q or K, is also the a or b of (G5).
  template <Side kSide>
  CW_DEVICE Operand<T> key_gradient(int step, const Stage& in, int p) const {
    constexpr bool kQueries = kSide == Side::queries;
    Accumulator sum{};
#pragma unroll 1
    for (int w = 0; w < memory.panels.count; ++w) {
      Sums& sums = sums_at(step, w);
      add_through_scores<kSide>(sum, in, w, p);
      const Accumulator term = through_state<kSide>(step, in, w, p);
      wait_for(sum);
      sum = sum + term;
      store_row_sums(kQueries ? sums.from_token[p] : sums.after_token[p],
                     widen(load(kQueries ? in.Q[p] : in.K[p])) * term);
    }
    return narrow<T>(sum);
  }

  template <Side kSide>
  CW_DEVICE void add_through_scores(Accumulator& sum, const Stage& in, int w, int p) const {
    add_in_units<T>(sum, memory.M_unit[w].get(), [&] {
      if constexpr (kSide == Side::queries) {
        multiply_add(sum, memory.scores[w], in.K[p]);
      } else {
        multiply_add(sum, transposed(memory.scores[w]), in.Q[p]);
      }
    });
  }

  template <Side kSide>
  CW_DEVICE Accumulator through_state(int step, const Stage& in, int w, int p) const {
    const ChunkDecays& decays = decays_at(step, w);
    if constexpr (kSide == Side::queries) {
      return decays.scale_y * (S_unit(step, w) * product(in.dO[w][0], memory.S[w][p]));
    } else {
      return decays.f * (memory.E_unit[w].get() * product(in.V[w][0], memory.E[w][p]));
    }
  }

  CW_DEVICE float S_unit(int step, int w) const {
    const Panel& of_w = memory.panels.at[w];
    return sweep.checkpoints.template unit<T>(of_w, of_w.segment.chunk_from_end(step));
  }

  CW_DEVICE const ChunkDecays& decays_at(int step, int w) const {
    return memory.decays[memory.input_pipeline.slot(step)][w];
  }

  CW_DEVICE Sums& sums_at(int step, int w) const {
    return memory.sums[memory.input_pipeline.slot(step)][w];
  }
};

/// The backward sweep's traffic with global memory.
template <class Memory>
struct BackwardProducer {
  const BackwardSweep& sweep;
  const Work& work;
  Memory& memory;

  CW_DEVICE void load_inputs(int step) const {
    auto& in = memory.stages[memory.input_pipeline.slot(step)];
    const ChunkRows rows = sweep.rows_at(work, step);
    auto&& full = memory.input_pipeline.full_barrier(step);
    sweep.q.load(in.Q, rows, work.key_head, first_key_tile(), full);
    sweep.k.load(in.K, rows, work.key_head, first_key_tile(), full);
    for (int w = 0; w < memory.panels.count; ++w) {
      const Panel& panel = memory.panels.at[w];
      sweep.d_o.load(in.dO[w], rows, panel.head, panel.value_tile, full);
      sweep.v.load(in.V[w], rows, panel.head, panel.value_tile, full);
    }
    memory.input_pipeline.fill(step);
  }

  CW_DEVICE void load_states(int step) const {
    for (int w = 0; w < memory.panels.count; ++w) {
      fetch(memory.S[w], checkpoint(step, w), memory.state_pipeline.full_barrier(step));
    }
    memory.state_pipeline.fill(step);
  }

  CW_DEVICE void store_gradients(int step) const {
    const auto& in = memory.stages[memory.input_pipeline.slot(step)];
    const ChunkRows rows = sweep.rows_at(work, step);
    const Turn own = turn(step);
    own.wait();
    own.write(sweep.dq, in.Q, rows, first_key_tile());
    own.write(sweep.dk, in.K, rows, first_key_tile());
    for (int w = 0; w < memory.panels.count; ++w) {
      const Panel& panel = memory.panels.at[w];
      sweep.dv.store(in.V[w], rows, panel.part, panel.value_tile);
    }
  }

  CW_DEVICE Turn turn(int step) const {
    return sweep.key_sums.turn(sweep.grid.key_part(work), work.segment, sweep.chunk_at(work, step),
                               work.slice % sweep.grid.key_slices);
  }

  /// One warp calls it.
  CW_DEVICE void store_dg(int step, int w) const {
    if (!sweep.decay.is_per_token() || w >= memory.panels.count) return;
    const Panel& panel = memory.panels.at[w];
    const int part = panel.head * sweep.grid.panels_per_head() + panel.slice;
    write_scalars(sweep.dg, sweep.rows_at(work, step), part,
                  gate_gradient(memory.sums[memory.input_pipeline.slot(step)][w]));
  }

  CW_DEVICE const void* checkpoint(int step, int w) const {
    return sweep.checkpoints.state(memory.panels.at[w], work.segment.chunk_from_end(step));
  }

  CW_DEVICE int first_key_tile() const { return memory.panels.at[0].first_key_tile; }
};

}  // namespace chunkwise::kernels::simple_gla::CW_RUNG
