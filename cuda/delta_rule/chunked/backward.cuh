// The chunked backward pass: one sweep from the last chunk to the first, which reads each chunk's
// S and T and writes every gradient. E, the gradient of the state, stays in registers throughout.
//
// If there are two workers, they go through a chunk in step, and split each part in its own way:
//
//     scores    64 x 64, token by token      one takes the queries' and one the keys'
//     values    U, Z, dV: value by token     by value tile, transposed as in the forward pass
//     keys      dQ, dK: token by key         by key tile
//
// The labels are those of docs/delta-rule.md. In float16 each operand also has units, which
// tile/range.cuh explains; in bfloat16 they are all 1, and compile to nothing.
#pragma once

#include <type_traits>

#include "cuda/delta_rule/chunked/gates.cuh"
#include "cuda/tile/range.cuh"
#include "cuda/tile/sums.cuh"

namespace chunkwise::kernels::delta_rule::CW_RUNG {

/// The two score tiles. The queries' side has P and then dP; the keys' side has A and then M.
constexpr int kQuerySide = 0;
constexpr int kKeySide = 1;

/// The units of the tiles that the workers put in shared memory. Each changes when its tiles do.
template <class T, int kWorkers, int kValueTiles>
struct BackwardUnits {
  SharedUnit<T, kWorkers> E;
  SharedUnit<T> scores[2];
  SharedUnit<T, kValueTiles> U, dV;
};

/// One tile of dQ, and the same tile of dK.
struct KeyGradients {
  Accumulator Q, K;
};

/// The steps of a chunk, in order. `in` has its Q, K and dO, and S is the state before it,
/// transposed.
template <class Memory>
struct Worker {
  using T = Memory::T;
  static constexpr int kWorkers = Memory::kWorkers;
  static constexpr int kKeyTiles = Memory::kKeyTiles;
  static constexpr int kValueTiles = Memory::kValueTiles;
  static constexpr int kOwnTiles = kKeyTiles * kValueTiles / kWorkers;
  static constexpr int kOwnSides = 2 / kWorkers;

  const BackwardSweep& sweep;
  const Work& work;
  Memory& memory;
  int index;                 ///< Which worker.
  Accumulator E[kOwnTiles];  ///< Transposed: value_tile(), from first_key_tile() on.
  float S_unit = 1;          ///< Of the present chunk's checkpoint.

  CW_DEVICE StateWindow window() const {
    return {work.slice * kValueTiles + value_tile(), first_key_tile()};
  }

  /// P and -A, for the products of value_gradients(). (D4)
  CW_DEVICE void publish_scores(const auto& in, const auto& gates) const {
#pragma unroll
    for (int i = 0; i < kOwnSides; ++i) {
      const int side = index + i;
      Accumulator scores;
      if constexpr (std::is_array_v<decltype(in.Q)>) {
        multiply_rows(scores, side == kQuerySide ? in.Q : in.K, in.K);
      } else {  // Q is paged, and so is of another type than K.
        side == kQuerySide ? multiply_rows(scores, in.Q, in.K) : multiply_rows(scores, in.K, in.K);
      }
      wait_for(scores);
      store(memory.scores[side], memory.units.scores[side].round(weigh(side, scores, gates)));
    }
  }

  /// The first part of a step, which needs none of its inputs.
  CW_DEVICE void publish_E(int step) {
    const float unit = find_state_units(step);
#pragma unroll
    for (int i = 0; i < kOwnTiles; ++i) {
      store(memory.E[value_tile()][first_key_tile() + i], narrow<T>(per(unit) * E[i]));
    }
  }

  /// Those of S and E. It returns E's.
  CW_DEVICE float find_state_units(int step) {
    if constexpr (Memory::kGradients) {
      S_unit = sweep.checkpoints.template unit<T>(work, work.segment.chunk_from_end(step));
    }
    return memory.units.E.choose(E, index);
  }

  CW_DEVICE Operand<T> rounded_E(int i) const {
    return narrow<T>(per(memory.units.E.get()) * E[i]);
  }

  /// scale lower(D * scores) on the queries' side, and -strict_lower(D * scores) on the keys'.
  CW_DEVICE Accumulator weigh(int side, Accumulator scores, const auto& gates) const {
    const float factor = side == kQuerySide ? sweep.scale : -1.0f;
    if (!sweep.gated()) return lower(factor * scores, side == kQuerySide);
    if constexpr (requires { gates.columns; }) {
      BlockDecays(gates, gates.columns)
          .times({factor, factor})
          .apply_to(scores, side == kQuerySide);
      return scores;
    } else {
      return lower(factor * (PairDecays(gates).D() * scores), side == kQuerySide);
    }
  }

  /// Returns dV, and finds dbeta and U again. All tiles here are transposed. `inverse` has the two
  /// terms of T. It may be paged, so each product starts with the term that was used last.
  CW_DEVICE Operand<T> value_gradients(int step, const auto& in, const auto& S, const auto& inverse,
                                       const Gates& gates) const {
    auto& middle = memory.middle;
    auto& units = memory.units;
    Accumulator X;  // The gradient of U.
    Accumulator KS;
    Accumulator Z;
    if constexpr (std::extent_v<decltype(Memory::E), 1> == kKeyTiles) {
      multiply_rows(X, memory.E[index], in.K);
    } else {  // Shared memory has no room for all of E.
      unrolled<kKeyTiles>(
          [&](int p) { multiply(X, rounded_E(p), transposed(in.K[p]), /*add=*/p > 0); });
    }
    memory.middle_pipeline.wait_full(step);
    if constexpr (Memory::kGradients) multiply_rows(KS, S[index], in.K);
    wait_for<Memory::kGradients ? kKeyTiles : 0>(X);
    X = units.E.get() * X * gates.f;
    add_in_units<T>(X, units.scores[kQuerySide].get(), [&] {
      multiply_add(X, transposed(in.dO[index]), memory.scores[kQuerySide]);  // (D8)
    });

    if constexpr (Memory::kGradients) {
      Accumulator U;
      wait_for<1>(KS);
      Accumulator R = widen(load(transposed(middle.V[index]))) - S_unit * KS * gates.y;  // (D5)
      const RowsInUnits<T> beta_R(R * gates.beta);
      unrolled<2>(
          [&](int t) { multiply(U, beta_R.rounded, transposed(inverse[t]), /*add=*/t > 0); });
      wait_for(X, U);
      const Operand<T> rounded_U = units.U.round(beta_R.units * U, index);
      store(transposed(middle.V[index]), rounded_U);
      if constexpr (kNeedsUnits<T>) subtract_A_U(R, rounded_U);
      const RowsInUnits<T> rounded_X(X);
      start_solve(Z, rounded_X.rounded, inverse);
      if constexpr (!kNeedsUnits<T>) subtract_A_U(R, rounded_U);
      wait_for(Z, R);
      Z = rounded_X.units * Z;
      // dbeta = rowsum(Z * R) + rowsum(dL * A) = rowsum(Z * (R - A U)). (D12)
      memory.sums.dbeta[warp()].pairs[lane()] = warp_column_sums(Z * R);
    } else {
      wait_for(X);
      const RowsInUnits<T> rounded_X(X);
      start_solve(Z, rounded_X.rounded, inverse);
      wait_for(Z);
      Z = rounded_X.units * Z;
    }
    return units.dV.round(Z * gates.beta, index);  // (D8)
  }

  /// In float16 it waits, so it must then come before the solve is started, and not after.
  CW_DEVICE void subtract_A_U(Accumulator& R, const Operand<T>& U) const {
    add_in_units<T>(R, memory.units.U.get() * memory.units.scores[kKeySide].get(),
                    [&] { multiply_add(R, U, transposed(memory.scores[kKeySide])); });
  }

  /// (D8)
  CW_DEVICE static void start_solve(Accumulator& Z, const Operand<T>& X, const auto& inverse) {
    constexpr int kFirst = Memory::kGradients ? 1 : 0;
    multiply(Z, X, inverse[kFirst]);
    multiply_add(Z, X, inverse[1 - kFirst]);
  }

  /// This and the next take the first kCount of this worker's tiles.
  template <int kCount = kOwnTiles>
  CW_DEVICE float E_dot_S(const auto& S) const {
    RowSums sum;
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      sum.add(E[i] * widen(load(S[value_tile()][first_key_tile() + i])));
    }
    return S_unit * sum.warp_total();
  }

  /// (D13)
  template <int kCount = kOwnTiles>
  CW_DEVICE void start_update_of_E(const auto& in, const Gates& gates) {
    auto& own = reinterpret_cast<Accumulator(&)[kCount]>(E);
    const auto start_adding = [&](const RowsInUnits<T>& values, const auto& keys) {
      add_in_units<T>(own, values.units, [&] {
        unrolled<kCount>(
            [&](int i) { multiply_add(own[i], values.rounded, keys[first_key_tile() + i]); });
      });
    };
    const auto values = [&](const auto& tiles) {
      return widen(load(transposed(tiles[value_tile()])));
    };
    const auto y_dO = addend<T>(values(in.dO) * gates.scale_y);
    const auto minus_y_dV =
        addend<T>(-memory.units.dV.get() * (values(memory.middle.dV) * gates.y));
    const float y_last = gates.y_last();
#pragma unroll
    for (int i = 0; i < kCount; ++i) own[i] = y_last * own[i];
    start_adding(y_dO, in.Q);
    start_adding(minus_y_dV, in.K);
  }

  /// D * dP from dO U', or M from dV U'. (D9)
  CW_DEVICE void score_gradient(int side, const auto& in, const auto& gates,
                                GateTerms& terms) const {
    const auto& middle = memory.middle;
    Accumulator gradient;
    auto& units = memory.units;
    multiply_rows(gradient, side == kQuerySide ? in.dO : middle.dV, middle.V);
    const Operand<T> scores = sweep.gated() ? load(memory.scores[side]) : Operand<T>{};
    const float scores_unit = units.scores[side].get();
    if constexpr (kNeedsUnits<T>) sync_group();  // That unit may now change.
    wait_for(gradient);
    gradient = units.U.get() * (side == kQuerySide ? 1.0f : units.dV.get()) * gradient;
    store(memory.scores[side], units.scores[side].round(weigh(side, gradient, gates)));
    if (!sweep.gated()) return;

    // The stored scores have D, and the scale or the sign.
    const Accumulator N = strict_lower(gradient * (scores_unit * widen(scores)));  // (D14)
    terms.from_token.add(N);
    terms.columns = terms.columns + warp_column_sums(N);
  }

  /// The i-th of this worker's tiles of dQ and dK. The `last` also ends the chunk's dg and dV.
  CW_DEVICE KeyGradients key_gradients(int step, int i, bool last, auto& in, const auto& S,
                                       const Gates& gates, GateTerms& terms) const {
    const int p = key_tile(i);
    const auto& middle = memory.middle;
    Accumulator dQ;
    Accumulator dK;
    Accumulator dV_S;
    through_state(dQ, in.dO, S, p);
    through_state(dK, middle.V, memory.E, p);
    through_state(dV_S, middle.dV, S, p);
    wait_for(dQ, dK, dV_S);
    const auto& units = memory.units;
    dQ = gates.scale_y * (S_unit * dQ);
    dK = gates.f * (units.U.get() * units.E.get() * dK);
    dV_S = gates.y * (units.dV.get() * S_unit * dV_S);
    if (sweep.gated()) {  // (D14)
      const Accumulator K = widen(load(in.K[p]));
      terms.after_token.add(K * dK);
      terms.from_token.subtract(K * dV_S);
      terms.from_token.add(widen(load(in.Q[p])) * dQ);
      if (last) store_gate_terms(memory.sums, terms, index);
    }
    dK = dK - dV_S;
    if (last) {
      if constexpr (kNeedsUnits<T>) take_unit_out_of_dV();
      memory.middle_pipeline.release(step);  // The producer may now store dV and overwrite S.
    }

    const SharedTile<T>& dP = memory.scores[kQuerySide];
    const SharedTile<T>& M = memory.scores[kKeySide];
    const float dP_unit = units.scores[kQuerySide].get();
    add_in_units<T>(dQ, dP_unit, [&] { multiply_add(dQ, dP, in.K[p]); });              // (D10)
    add_in_units<T>(dK, dP_unit, [&] { multiply_add(dK, transposed(dP), in.Q[p]); });  // (D11)
    add_in_units<T>(dK, units.scores[kKeySide].get(), [&] {
      multiply_add(dK, M, in.K[p]);
      multiply_add(dK, transposed(M), in.K[p]);
    });
    wait_for(dQ, dK);
    return {dQ, dK};
  }

  /// dV has served as an operand, and now becomes the result.
  CW_DEVICE void take_unit_out_of_dV() const {
    sync_first_groups<kWorkers>();  // No product still reads it.
    if (index >= kValueTiles) return;
    SharedTile<T>& dV = memory.middle.dV[index];
    store(dV, narrow<T>(memory.units.dV.get() * widen(load(dV))));
    fence_async();
  }

  /// Overwrites tiles of Q and K with their gradients. No worker may still be reading those tiles.
  CW_DEVICE void store_key_gradients(const KeyGradients& d, int i, auto& in) const {
    store(in.Q[key_tile(i)], narrow<T>(d.Q));
    store(in.K[key_tile(i)], narrow<T>(d.K));
    fence_async();
  }

  /// sum = key tile p of `values` times a transposed state.
  CW_DEVICE static void through_state(Accumulator& sum, const SharedTile<T> (&values)[kValueTiles],
                                      const auto& state, int p) {
#pragma unroll
    for (int w = 0; w < kValueTiles; ++w) multiply(sum, values[w], state[w][p], /*add=*/w > 0);
  }

  CW_DEVICE int warp() const { return 4 * index + warp_in_group(); }
  CW_DEVICE int key_tile(int i) const { return index * (kKeyTiles / kWorkers) + i; }
  CW_DEVICE int value_tile() const { return kValueTiles == 1 ? 0 : index; }
  CW_DEVICE int first_key_tile() const { return kValueTiles == kWorkers ? 0 : index * kOwnTiles; }
};

}  // namespace chunkwise::kernels::delta_rule::CW_RUNG
