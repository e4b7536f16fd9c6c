// IPLR's one chunked kernel, role by role. They are those of the delta rule's forward kernel.
//
//     producer -- Q, K, V, A, B --> solver -- T and three score tiles --> carriers -- O, U -->
//     producer
//
// The letters are those of the forward pass; call.cuh says what they stand for in the other sweeps.
// Carriers compute every product transposed. The labels are those of docs/iplr.md.
#pragma once

#include <cmath>
#include <type_traits>

#include "cuda/iplr/chunked/sweep.cuh"
#include "cuda/schedule/scheduler.cuh"
#include "cuda/tile/inverse.cuh"
#include "cuda/tile/units.cuh"

namespace chunkwise::kernels::iplr::CW_RUNG {

/// A chunk's inputs, with room for kKeyTiles of each matrix of keys.
template <class T, int kKeyTiles, int kValueTiles>
struct Stage {
  SharedTile<T> Q[kKeyTiles], K[kKeyTiles], B[kKeyTiles];
  union {
    SharedTile<T> A[kKeyTiles];
    SharedTile<T> U[kValueTiles];  ///< Loaded instead of A, or found and written over it.
  };
  SharedTile<T> V[kValueTiles];  ///< The output O overwrites V.
};

// The parts of a chunk that do not depend on the state are T, the scores AK that find U, and the
// scores that find O. A rung's Memory says where each lies.

/// T, as a sum of two terms: see tile/inverse.cuh. It is divided by the block's `inverse_unit`.
template <class T>
union Inverse {
  SharedTile<T> terms[2];
  SharedTile<bf16> scratch[2];  ///< a and b are unconstrained, so it needs float32's range.
};

template <class T>
struct OutputScores {
  SharedTile<T> QK, QB;
};

template <class Memory>
struct Carrier {
  using T = Memory::T;

  const ChunkedSweep& sweep;
  const Work& work;
  Memory& memory;
  int tile;                          ///< Which of the block's value tiles.
  Accumulator S[Memory::kKeyTiles];  ///< Transposed, like every tile here.

  CW_DEVICE StatePart part() const { return {sweep, work, Memory::kCarriers, tile}; }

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
    if (part().finds_phi() || work.segment.tokens == 0) return;
    unrolled<Memory::kKeyTiles>([&](int p) { S[p] = factor * S[p]; });
  }

  /// The first half of a step. It calls before_solve() between its uses of AK and of T.
  CW_DEVICE Operand<T> find_u(int step, auto& in, const auto& before_solve) {
    memory.input_pipeline.wait_full(step);
    const Operand<T> U =
        sweep.direction.solves ? solve(step, in, before_solve) : load(transposed(in.U[tile]));
    if (sweep.writes_u) {
      sync_first_groups<Memory::kCarriers>();  // No warp still reads A.
      store(transposed(in.U[tile]), U);
    }
    return U;
  }

  /// The second half: the output, and the update of the state.
  CW_DEVICE void finish_step(int step, auto& in, const Operand<T>& U) {
    const Operand<T> V =
        sweep.writes_out ? write_output(step, in, U) : load(transposed(in.V[tile]));
    memory.factor_pipeline.release(step);
    update_state(in, V, U);
    memory.input_pipeline.release(step);  // The producer may now store O and U.
  }

  /// When a token repeats, X grows along the chunk while U does not. So X needs two terms, like T.
  /// (I4), (I8)
  CW_DEVICE Operand<T> solve(int step, const auto& in, const auto& before_solve) {
    Accumulator X;
    read_state<T>(X, S, in.A);
    memory.factor_pipeline.wait_full(step);
    multiply_add(X, load(transposed(in.V[tile])), transposed(memory.AK(step)));
    wait_for(X);
    const Operand<T> terms[] = {narrow<T>(X), narrow_rest<T>(X)};
    before_solve();

    const auto& inverse = memory.inverse(step).terms;
    Accumulator U;
    multiply(U, terms[0], transposed(inverse[0]));
    multiply_add(U, terms[0], transposed(inverse[1]));
    multiply_add(U, terms[1], transposed(inverse[0]));
    wait_for(U);
    if constexpr (std::is_same_v<T, fp16>)
      U = memory.inverse_unit[memory.factor_pipeline.slot(step)] * U;
    if (sweep.summarize) add_rest_of_u(narrow_rest<T>(U), in);
    return narrow<T>(U);
  }

  /// A segment's Phi multiplies a state that may be far larger off a repeated key than along it. So
  /// a summary also writes what rounding takes from U.
  CW_DEVICE void add_rest_of_u(const Operand<T>& rest, const auto& in) {
    unrolled<Memory::kKeyTiles>([&](int p) { multiply_add(S[p], rest, in.B[p]); });
    wait_for(S);
  }

  /// Returns V, which O then overwrites. (I5), (I9), (I11), (I12)
  CW_DEVICE Operand<T> write_output(int step, auto& in, const Operand<T>& U) const {
    const auto& factors = memory.output_scores(step, sweep.direction);
    Accumulator O;
    read_state<T>(O, S, in.Q);
    const Operand<T> V = load(transposed(in.V[tile]));
    memory.factor_pipeline.wait_full(step);
    multiply_add(O, V, transposed(factors.QK));
    multiply_add(O, U, transposed(factors.QB));
    wait_for(O);
    store(transposed(in.V[tile]), narrow<T>(sweep.scaling.out * O));
    return V;
  }

  /// (I6), (I10)
  CW_DEVICE void update_state(const auto& in, Operand<T> V, const Operand<T>& U) {
    if (sweep.direction.backwards()) V = narrow<T>(sweep.scaling.value * widen(V));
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

  CW_DEVICE void score_solve(int step, const auto& in) const {
    store(memory.AK(step), score(in.A, in.K, sweep.scaling.value, sweep.direction.backwards()));
  }

  /// It calls make_room() between finding the scores and storing them.
  CW_DEVICE void score_output(int step, const auto& in, const auto& make_room) const {
    const Operand<T> QK =
        score(in.Q, in.K, sweep.scaling.value, sweep.direction.order != Order::lagging);
    const Operand<T> QB = score(in.Q, in.B, 1, sweep.direction.order == Order::forwards);
    make_room();
    auto& scores = memory.output_scores(step, sweep.direction);
    store(scores.QK, QK);
    store(scores.QB, QB);
  }

  /// What each token reads of the writes that come before it in the sweep, and perhaps of its own.
  CW_DEVICE Operand<T> score(const auto& readers, const auto& writers, float scale,
                             bool sees_own) const {
    const Accumulator dots = scale * row_products(readers, writers);
    return narrow<T>(sweep.direction.backwards() ? upper(dots, sees_own) : lower(dots, sees_own));
  }

  /// (I3). Backwards, A and B have changed places, and the sweep needs T'.
  CW_DEVICE void invert(int step, const auto& in) const {
    Inverse<T>& place = memory.inverse(step);
    const bool backwards = sweep.direction.backwards();
    const Accumulator N = row_products(backwards ? in.B : in.A, backwards ? in.A : in.B);
    invert_lower(place.scratch, N);
    if (std::is_same_v<T, bf16> && !backwards) return;
    const Accumulator inverse = fit(sum_terms(place.scratch), step);
    sync_group();  // Every warp has its rows.
    backwards ? store_terms</*kTransposed=*/true>(place.terms, inverse)
              : store_terms(place.terms, inverse);
  }

  /// T can pass fp16's range while T X stays inside it. Then it is given a unit.
  CW_DEVICE Accumulator fit(const Accumulator& inverse, int step) const {
    if constexpr (std::is_same_v<T, bf16>) return inverse;
    constexpr float kHeadroom = 0x1p-14f;
    const int slot = memory.factor_pipeline.slot(step);
    const float peak = group_max_abs(own_max_abs(inverse), memory.inverse_max_abs[slot]);
    const float unit = unit_of(std::fmax(kHeadroom * peak, 1.0f));
    if (thread_index() % kGroup == 0) memory.inverse_unit[slot] = unit;
    return per(unit) * inverse;
  }
};

template <class Memory>
struct TileProducer {
  const ChunkedSweep& sweep;
  const Work& work;
  Memory& memory;

  CW_DEVICE void load_stage(int step) const {
    auto& in = memory.stage_at(step);
    const ChunkRows rows = sweep.rows_at(work, step);
    const int key_tile = first_key_tile();
    auto&& full = memory.input_pipeline.full_barrier(step);
    sweep.key.load(in.K, rows, work.head, key_tile, full);
    sweep.b.load(in.B, rows, work.head, key_tile, full);
    if (sweep.writes_out) sweep.query.load(in.Q, rows, work.head, key_tile, full);
    wait_for_stores();  // The last O and U in this stage have been stored.
    if (sweep.direction.solves) {
      sweep.a.load(in.A, rows, work.head, key_tile, full);
    } else {
      sweep.u.load(in.U, rows, work.head, value_tile(), full);
    }
    sweep.value.load(in.V, rows, work.head, value_tile(), full);
    memory.input_pipeline.fill(step);
  }

  CW_DEVICE void drain_stage(int step) const {
    const auto& in = memory.stage_at(step);
    const ChunkRows rows = sweep.rows_at(work, step);
    if (sweep.writes_u) sweep.u.store(in.U, rows, work.head, value_tile());
    if (sweep.writes_out)
      sweep.out.store(in.V, rows, work.head * sweep.key_slices + key_slice(), value_tile());
  }

  CW_DEVICE int key_slice() const { return work.slice % sweep.key_slices; }
  CW_DEVICE int first_key_tile() const { return key_slice() * Memory::kKeyTiles; }
  CW_DEVICE int value_tile() const { return work.slice / sweep.key_slices * Memory::kCarriers; }
};

}  // namespace chunkwise::kernels::iplr::CW_RUNG
