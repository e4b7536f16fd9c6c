// IPLR's one chunked kernel, role by role. The roles are those of the delta rule's forward kernel.
//
//     producer -- Q, K, V, A, B --> solver -- T, scores --> carriers -- O, U --> producer
//
// The letters are those of the forward pass; call.cuh says what they stand for in the other sweeps.
// Carriers compute every product transposed. The labels are those of docs/iplr.md. In float16 each
// operand also has units, which tile/range.cuh explains; in bfloat16 they are all 1.
#pragma once

#include "cuda/iplr/chunked/sweep.cuh"
#include "cuda/schedule/scheduler.cuh"
#include "cuda/tile/inverse.cuh"
#include "cuda/tile/range.cuh"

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

/// T, as a sum of two terms: see tile/inverse.cuh.
template <class T>
union Inverse {
  SharedTile<T> terms[2];
  SharedTile<bf16> scratch[2];  ///< a and b are unconstrained, so it needs float32's range.
};

template <class T>
struct OutputScores {
  SharedTile<T> QK, QB;
};

/// The units of a chunk's factors, in float16.
template <class T>
struct FactorUnits {
  Vector AK, QK, QB;
  SharedUnit<T> inverse;
};

/// A carrier's tile of U, rounded, and its unit.
template <class T>
struct Corrections {
  Operand<T> rounded;
  float unit;
};

template <class Memory>
struct Carrier {
  using T = Memory::T;
  static constexpr int kKeyTiles = Memory::kKeyTiles;

  const ChunkedSweep& sweep;
  const Work& work;
  Memory& memory;
  int tile;                  ///< Which of the block's value tiles.
  Accumulator S[kKeyTiles];  ///< Transposed, like every tile here.

  CW_DEVICE StatePart part() const { return {sweep, work, Memory::kCarriers, tile}; }

  CW_DEVICE void start() {
    part().load(S, sweep.first_stored(work));
    const float factor = 1 / unit();
    unrolled<kKeyTiles>([&](int p) { S[p] = factor * S[p]; });
  }

  CW_DEVICE void write_state(const StoredState& to) const { part().store(S, to, unit()); }

  /// Of S. Phi has none, and with no tokens a state must pass through exactly.
  CW_DEVICE float unit() const {
    return part().finds_phi() || work.segment.tokens == 0 ? 1.0f : sweep.scaling.unit;
  }

  /// The first half of a step. It calls before_solve() between its uses of AK and of T.
  CW_DEVICE Corrections<T> find_u(int step, auto& in, const auto& before_solve) {
    memory.input_pipeline.wait_full(step);
    const Corrections<T> U = sweep.direction.solves
                                 ? solve(step, in, before_solve)
                                 : Corrections<T>{load(transposed(in.U[tile])), 1};
    if (sweep.writes_u) {
      sync_first_groups<Memory::kCarriers>();  // No warp still reads A.
      store(transposed(in.U[tile]), U.rounded);
      if (kNeedsUnits<T> && thread_index() % kGroup == 0) keep_unit(step, U.unit);
    }
    return U;
  }

  CW_DEVICE void keep_unit(int step, float unit) const {
    const int value_tile = part().template window<kKeyTiles>().value_tile;
    if (float* place = sweep.u_units.find(work, sweep.chunk_at(work, step), value_tile))
      *place = unit;
  }

  /// The second half: the output, and the update of the state.
  CW_DEVICE void finish_step(int step, auto& in, const Corrections<T>& U) {
    const Operand<T> V =
        sweep.writes_out ? write_output(step, in, U) : load(transposed(in.V[tile]));
    memory.factor_pipeline.release(step);
    update_state(step, in, V, U);
    memory.input_pipeline.release(step);  // The producer may now store O and U.
  }

  /// When a token repeats, X grows along the chunk while U does not. So X needs two terms, like T.
  /// (I4), (I8)
  CW_DEVICE Corrections<T> solve(int step, const auto& in, const auto& before_solve) {
    const FactorUnits<T>& units = memory.factor_units[memory.factor_pipeline.slot(step)];
    Accumulator X;
    read_state<T>(X, S, in.A);
    memory.factor_pipeline.wait_full(step);
    add_scored(X, load(transposed(in.V[tile])), memory.AK(step), units.AK);
    wait_for(X);
    const RowsInUnits<T> first(X);
    const Operand<T> rest = first.rest_of(X);
    before_solve();

    const auto& inverse = memory.inverse(step).terms;
    Accumulator U;
    multiply(U, first.rounded, transposed(inverse[0]));
    multiply_add(U, first.rounded, transposed(inverse[1]));
    multiply_add(U, rest, transposed(inverse[0]));
    wait_for(U);
    U = (units.inverse.get() * first.units) * U;
    const float unit = memory.U_units[tile][step % 2].choose(U);
    U = per(unit) * U;
    if (sweep.summarizes()) add_rest_of_u(narrow_rest<T>(U), unit, in);
    return {narrow<T>(U), unit};
  }

  /// A segment's Phi multiplies a state that may be far larger off a repeated key than along it. So
  /// a summary also adds the part of U that rounding has dropped.
  CW_DEVICE void add_rest_of_u(const Operand<T>& rest, float unit, const auto& in) {
    add_in_units<T>(
        S, unit, [&] { unrolled<kKeyTiles>([&](int p) { multiply_add(S[p], rest, in.B[p]); }); });
    wait_for(S);
  }

  /// Returns V, which O then overwrites. (I5), (I9), (I11), (I12)
  CW_DEVICE Operand<T> write_output(int step, auto& in, const Corrections<T>& U) const {
    const auto& factors = memory.output_scores(step, sweep.direction);
    const FactorUnits<T>& units = memory.factor_units[memory.factor_pipeline.slot(step)];
    Accumulator O;
    read_state<T>(O, S, in.Q, [&](int p) { return unit_of_tile(sweep.query_units, step, p); });
    const Operand<T> V = load(transposed(in.V[tile]));
    memory.factor_pipeline.wait_full(step);
    add_scored(O, V, factors.QK, units.QK);
    add_scored(O, U.rounded, factors.QB, units.QB, {U.unit, U.unit});
    wait_for(O);
    store(transposed(in.V[tile]), narrow<T>(sweep.scaling.out * O));
    return V;
  }

  /// (I6), (I10)
  CW_DEVICE void update_state(int step, const auto& in, Operand<T> V, const Corrections<T>& U) {
    Pair V_units{1, 1};
    if (sweep.direction.backwards()) {
      const auto scaled = addend<T>(sweep.scaling.value * widen(V));
      V = scaled.rounded;
      V_units = scaled.units;
    }
#pragma unroll
    for (int p = 0; p < kKeyTiles; ++p) {
      add_in_units<T>(S[p], V_units, [&] { multiply_add(S[p], V, in.K[p]); });
      add_in_units<T>(S[p], U.unit * unit_of_tile(sweep.b_units, step, p),
                      [&] { multiply_add(S[p], U.rounded, in.B[p]); });
      if (kKeyTiles == 4 && p == 1) wait_for(S);  // Or ptxas 13.5 serializes every product.
    }
    fence_async();
    wait_for(S);
  }

  CW_DEVICE float unit_of_tile(const TileUnits& units, int step, int p) const {
    return sweep.unit<T, kKeyTiles>(units, work, step, p);
  }
};

template <class Memory>
struct Solver {
  using T = Memory::T;
  static constexpr int kKeyTiles = Memory::kKeyTiles;

  const ChunkedSweep& sweep;
  const Work& work;
  Memory& memory;

  CW_DEVICE FactorUnits<T>& units_at(int step) const {
    return memory.factor_units[memory.factor_pipeline.slot(step)];
  }

  CW_DEVICE void score_solve(int step, const auto& in) const {
    const auto AK = causal(sweep.scaling.value * row_products(in.A, in.K),
                           /*sees_own=*/sweep.direction.backwards());
    store(memory.AK(step), AK.rounded);
    AK.store_units(units_at(step).AK);
  }

  /// It calls make_room() between finding the scores and storing them.
  CW_DEVICE void score_output(int step, const auto& in, const auto& make_room) const {
    const Order order = sweep.direction.order;
    const auto QK = causal(sweep.scaling.value * query_dots(step, in.Q, in.K, {}),
                           /*sees_own=*/order != Order::lagging);
    const auto QB = causal(query_dots(step, in.Q, in.B, sweep.b_units),
                           /*sees_own=*/order == Order::forwards);
    make_room();
    auto& scores = memory.output_scores(step, sweep.direction);
    store(scores.QK, QK.rounded);
    store(scores.QB, QB.rounded);
    QK.store_units(units_at(step).QK);
    QB.store_units(units_at(step).QB);
  }

  /// Q writers'. Tiles with different units need a product each.
  CW_DEVICE Accumulator query_dots(int step, const auto& Q, const auto& writers,
                                   const TileUnits& writer_units) const {
    if constexpr (kNeedsUnits<T>) {
      Accumulator dots{};
      unrolled<kKeyTiles>([&](int p) {
        const float unit = sweep.unit<T, kKeyTiles>(sweep.query_units, work, step, p) *
                           sweep.unit<T, kKeyTiles>(writer_units, work, step, p);
        dots = dots + unit * product(Q[p], transposed(writers[p]));
      });
      return dots;
    } else {
      return row_products(Q, writers);
    }
  }

  /// What each token reads of the writes that come before it in the sweep, and perhaps of its own.
  CW_DEVICE RowsInUnits<T> causal(const Accumulator& dots, bool sees_own) const {
    return addend<T>(sweep.direction.backwards() ? upper(dots, sees_own) : lower(dots, sees_own));
  }

  /// (I3). Backwards, A and B have changed places, and the sweep needs T'.
  CW_DEVICE void invert(int step, const auto& in) const {
    Inverse<T>& place = memory.inverse(step);
    const bool backwards = sweep.direction.backwards();
    const Accumulator N = row_products(backwards ? in.B : in.A, backwards ? in.A : in.B);
    invert_lower</*kCrowded=*/true>(place.scratch, N);
    if (!kNeedsUnits<T> && !backwards) return;
    Accumulator inverse = sum_terms(place.scratch);
    inverse = per(units_at(step).inverse.choose(inverse)) * inverse;
    sync_group();  // Every warp has loaded its rows.
    backwards ? store_terms</*kTransposed=*/true>(place.terms, inverse)
              : store_terms(place.terms, inverse);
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
