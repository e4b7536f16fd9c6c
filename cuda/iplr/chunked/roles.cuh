// IPLR's one chunked kernel, role by role. They are those of the delta rule's forward kernel.
//
//     feeder -- Q, K, V, A, B --> solver -- T and three score tiles --> carriers -- O, U --> feeder
//
// The letters are those of the forward pass; call.cuh says what they stand for in the other sweeps.
// Carriers compute every product transposed. The labels are those of docs/iplr.md.
#pragma once

#include <cmath>
#include <type_traits>

#include "cuda/iplr/chunked/sweep.cuh"
#include "cuda/tile/inverse.cuh"

namespace chunkwise::kernels::iplr::CW_RUNG {

/// A chunk's inputs, with room for kKeyTiles of each matrix of keys.
template <class T, int kKeyTiles, int kValueTiles>
struct Stage {
  SharedTile<T> Q[kKeyTiles], K[kKeyTiles], B[kKeyTiles];
  union {
    SharedTile<T> A[kKeyTiles];
    SharedTile<T> U[kValueTiles];  ///< Given in place of A, or found and left there.
  };
  SharedTile<T> V[kValueTiles];  ///< O takes its place.
};

/// The parts of a chunk that do not depend on the state: those that find U, and those that find O.
/// Each is masked.
template <class T>
union SolveFactors {
  struct {
    SharedTile<T> inverse;  ///< T, divided by the block's `inverse_scale`.
    SharedTile<T> AK;
  } tiles;
  SharedTile<bf16> scratch[2];
};

template <class T>
struct OutputFactors {
  SharedTile<T> QK, QB;
};

template <class Memory>
struct Carrier {
  using T = Memory::T;

  const ChunkedSweep& sweep;
  Memory& memory;
  int tile;                          ///< Which of the block's value tiles.
  Accumulator S[Memory::kKeyTiles];  ///< Transposed, like every tile here.

  CW_DEVICE StatePart part() const { return {sweep, memory.task, Memory::kCarriers, tile}; }

  CW_DEVICE void start() {
    part().load(S);
    rescale(1 / sweep.scaling.unit);
  }

  CW_DEVICE void finish() {
    rescale(sweep.scaling.unit);
    part().store(S);
  }

  /// Phi has no unit, and with no tokens a state must pass through exactly.
  CW_DEVICE void rescale(float factor) {
    if (part().finds_phi() || memory.task.segment.tokens == 0) return;
    unrolled<Memory::kKeyTiles>([&](int p) { S[p] = factor * S[p]; });
  }

  /// The first half of a step.
  CW_DEVICE Operand<T> find_u(int step, auto& in) const {
    memory.input_ring.wait_full(step);
    const Operand<T> U = sweep.way.solves ? solve(step, in) : load(transposed(in.U[tile]));
    if (sweep.writes_u) {
      sync_first_groups<Memory::kCarriers>();  // No one still reads A.
      store(transposed(in.U[tile]), U);
    }
    return U;
  }

  /// The second.
  CW_DEVICE void go_through(int step, auto& in, const Operand<T>& U) {
    const Operand<T> V =
        sweep.writes_out ? write_output(step, in, U) : load(transposed(in.V[tile]));
    memory.factor_ring.release(step);
    update_state(in, V, U);
    memory.input_ring.release(step);  // The feeder may now store O and U.
  }

  /// (I4), (I8)
  CW_DEVICE Operand<T> solve(int step, const auto& in) const {
    const int slot = memory.factor_ring.slot(step);
    Accumulator X;
    read_state<T>(X, S, in.A);
    memory.factor_ring.wait_full(step);
    multiply_add(X, load(transposed(in.V[tile])), transposed(memory.factors[slot].solve.tiles.AK));
    wait_for(X);
    multiply(X, narrow<T>(X), transposed(memory.factors[slot].solve.tiles.inverse));
    wait_for(X);
    return narrow<T>(memory.inverse_scale[slot] * X);
  }

  /// Returns V, whose place O takes. (I5), (I9), (I11), (I12)
  CW_DEVICE Operand<T> write_output(int step, auto& in, const Operand<T>& U) const {
    const auto& factors = memory.factors[memory.factor_ring.slot(step)].output;
    Accumulator O;
    read_state<T>(O, S, in.Q);
    const Operand<T> V = load(transposed(in.V[tile]));
    memory.factor_ring.wait_full(step);
    multiply_add(O, V, transposed(factors.QK));
    multiply_add(O, U, transposed(factors.QB));
    wait_for(O);
    store(transposed(in.V[tile]), narrow<T>(sweep.scaling.out * O));
    return V;
  }

  /// (I6), (I10)
  CW_DEVICE void update_state(const auto& in, Operand<T> V, const Operand<T>& U) {
    if (sweep.way.backwards()) V = narrow<T>(sweep.scaling.value * widen(V));
#pragma unroll
    for (int p = 0; p < Memory::kKeyTiles; ++p) {
      multiply_add(S[p], V, in.K[p]);
      multiply_add(S[p], U, in.B[p]);
    }
    fence_async();
    wait_for(S);
  }
};

template <class Memory>
struct Solver {
  using T = Memory::T;

  const ChunkedSweep& sweep;
  Memory& memory;

  CW_DEVICE void prepare_solve(int step, const auto& in) const {
    if (!sweep.way.solves) return;
    const int slot = memory.factor_ring.slot(step);
    invert(in, slot);
    score(memory.factors[slot].solve.tiles.AK, in.A, in.K, sweep.scaling.value,
          sweep.way.backwards());
  }

  CW_DEVICE void prepare_output(int step, const auto& in) const {
    if (!sweep.writes_out) return;
    auto& factors = memory.factors[memory.factor_ring.slot(step)].output;
    score(factors.QK, in.Q, in.K, sweep.scaling.value, sweep.way.order != Order::lagging);
    score(factors.QB, in.Q, in.B, 1, sweep.way.order == Order::forwards);
  }

  /// What each token reads of the writes that come before it in the sweep, and perhaps of its own.
  CW_DEVICE void score(SharedTile<T>& scores, const auto& readers, const auto& writers, float scale,
                       bool sees_own) const {
    Accumulator dots;
    multiply_rows(dots, readers, writers);
    wait_for(dots);
    dots = scale * dots;
    store(scores, narrow<T>(sweep.way.backwards() ? upper(dots, sees_own) : lower(dots, sees_own)));
  }

  /// (I3). Backwards, A and B have changed places, and the sweep needs T'.
  CW_DEVICE void invert(const auto& in, int slot) const {
    auto& factors = memory.factors[slot].solve;
    const bool backwards = sweep.way.backwards();
    Accumulator N;
    multiply_rows(N, backwards ? in.B : in.A, backwards ? in.A : in.B);
    wait_for(N);
    const Accumulator inverse = invert_unit_lower(strictly_low(N), factors.scratch);
    const float scale = scale_for(inverse, slot);
    const Operand<T> rounded = narrow<T>(fast_reciprocal(scale) * inverse);
    backwards ? store(transposed(factors.tiles.inverse), rounded)
              : store(factors.tiles.inverse, rounded);
    if (thread_index() % kGroup == 0) memory.inverse_scale[slot] = scale;
  }

  /// a and b are unconstrained, so T can pass fp16's range while T X stays inside it.
  CW_DEVICE float scale_for(const Accumulator& inverse, int slot) const {
    if constexpr (std::is_same_v<T, bf16>) return 1;
    constexpr float kSafe = 0x1p15f;
    float largest = kSafe;
    for_each_element([&](int i) { largest = std::fmax(largest, std::abs(inverse.x[i])); });
    largest = max_of_lanes(largest);
    if (lane() == 0) memory.largest[slot][warp_in_group()] = largest;
    sync_group();  // All four are there.
    for (const float other : memory.largest[slot]) largest = std::fmax(largest, other);
    return largest / kSafe;
  }
};

template <class Memory>
struct Feeder {
  const ChunkedSweep& sweep;
  const Task& task;
  Memory& memory;

  CW_DEVICE void load_stage(int step) const {
    auto& in = memory.stage_at(step);
    const ChunkRows rows = sweep.rows_at(task, step);
    const int key_tile = first_key_tile();
    auto&& landed = memory.input_ring.landing(step);
    sweep.key.load(in.K, rows, task.head, key_tile, landed);
    sweep.b.load(in.B, rows, task.head, key_tile, landed);
    if (sweep.writes_out) sweep.query.load(in.Q, rows, task.head, key_tile, landed);
    wait_for_stores();  // O and U have left.
    if (sweep.way.solves) {
      sweep.a.load(in.A, rows, task.head, key_tile, landed);
    } else {
      sweep.u.load(in.U, rows, task.head, value_tile(), landed);
    }
    sweep.value.load(in.V, rows, task.head, value_tile(), landed);
    memory.input_ring.fill(step);
  }

  CW_DEVICE void drain_stage(int step) const {
    const auto& in = memory.stage_at(step);
    const ChunkRows rows = sweep.rows_at(task, step);
    if (sweep.writes_u) sweep.u.store(in.U, rows, task.head, value_tile());
    if (sweep.writes_out)
      sweep.out.store(in.V, rows, task.head * sweep.key_slices + key_slice(), value_tile());
  }

  CW_DEVICE int key_slice() const { return task.slice % sweep.key_slices; }
  CW_DEVICE int first_key_tile() const { return key_slice() * Memory::kKeyTiles; }
  CW_DEVICE int value_tile() const { return task.slice / sweep.key_slices * Memory::kCarriers; }
};

}  // namespace chunkwise::kernels::iplr::CW_RUNG
