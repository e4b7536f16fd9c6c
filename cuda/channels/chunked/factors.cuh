// From a chunk's scores to its factors: the parts that do not depend on the state.
#pragma once

#include "cuda/channels/chunked/levels.cuh"
#include "cuda/channels/chunked/slot.cuh"
#include "cuda/io/scalars.cuh"
#include "cuda/tile/inverse.cuh"

namespace chunkwise::kernels::channels::CW_RUNG {

/// A chunk's beta, in the first warp of a warpgroup, while its loads are in flight. GDN-2's is 1.
struct BetaInFlight {
  ScalarsInFlight loads{};

  CW_DEVICE static BetaInFlight from(const Inputs& inputs, const ChunkRows& rows, int head) {
    if (!inputs.beta.data || warp_role() > 0) return {};
    return {ScalarsInFlight::from(inputs.beta, rows, head)};
  }

  /// (C17)
  CW_DEVICE void store(Vector& to, const Inputs& inputs, const ChunkRows& rows) const {
    if (warp_role() > 0) return;
    const auto [first, second] = inputs.beta.data ? loads.wait(inputs.beta, rows) : Pair{1, 1};
    to.pairs[lane()] =
        Pair{inputs.beta_activation.beta(first), inputs.beta_activation.beta(second)};
  }
};

template <class L>
struct FactorWriter {
  using T = L::T;
  using Factors = FactorTiles<L>;

  const Inputs& inputs;
  Slot<L>& slot;

  /// The factors overwrite the slot's scratch, which no warp may still read.
  CW_DEVICE void write(const Levels<L, T>& levels) const {
    const Pair query = inputs.scale * inverse_norms(levels.query_squares());
    store_own_rows(slot.scales.tokens.query, query);
    unrolled<L::kWriters>([&](int w) { store_factor(w, lower(query * levels.scores(kQ, w))); });
    if constexpr (L::kReadsBeforeDecay) {
      store_factor(Factors::kAK, strict_lower(levels.scores(kA, 1)));
      invert(levels.scores(kA, 0));
    } else if constexpr (L::kIsDelta) {
      const Accumulator dots = levels.scores(kA, 0);
      invert(store_key_scales(inverse_norms(diagonal_of(dots))) * dots);
    }
  }

  CW_DEVICE Pair inverse_norms(Pair squares) const {
    if (!L::kIsDelta || !inputs.normalize) return {1, 1};
    return {inverse_norm(squares.first), inverse_norm(squares.second)};
  }

  /// Returns that of the reader a.
  CW_DEVICE Pair store_key_scales(Pair r) const {
    const Pair beta = own_rows(slot.beta);
    const Pair reader = -1.0f * (beta * r) * r;
    store_own_rows(slot.scales.tokens.reader, reader);
    store_own_rows(slot.scales.tokens.value, beta * r);
    store_own_rows(slot.scales.tokens.inverse_norm, r);
    return reader;
  }

  CW_DEVICE Accumulator in_unit(int factor, const Accumulator& tile) const {
    const float unit = slot.factor_units[factor].choose(tile);
    if (kNeedsUnits<T> && thread_index() % kGroup == 0) slot.scales.units[factor] = unit;
    return per(unit) * tile;
  }

  CW_DEVICE void store_factor(int factor, const Accumulator& tile) const {
    store(slot.factors[factor], narrow<T>(in_unit(factor, tile)));
  }

  /// T = (I - <A, B>)^-1. (C5) Raw vectors may have any size, so it is found in bfloat16's range.
  CW_DEVICE void invert(const Accumulator& N) const {
    auto& wide = reinterpret_cast<SharedTile<bf16>(&)[2]>(slot.factors[Factors::kInverse]);
    invert_lower(wide, N);
    if constexpr (kNeedsUnits<T>) {
      store_terms(reinterpret_cast<SharedTile<T>(&)[2]>(wide),
                  in_unit(Factors::kInverse, sum_terms(wide)));
    }
  }
};

}  // namespace chunkwise::kernels::channels::CW_RUNG
