// The logits of a tile of queries, shared by forward.cu and queries.cu. The two must get the same
// bits: if a large logit differed in its last bit, its weight would be far off.
#pragma once

#include "cuda/path/chunked/rows.cuh"

namespace chunkwise::kernels::path::CW_RUNG {

/// The QueryStats of a thread's two rows, in registers.
struct OwnQueries {
  Pair units{};
  Pair gates{};
  SplitGateSum start{};
  bool ordinary = true;

  CW_DEVICE static OwnQueries of(const QueryStats& stats) {
    return {own_rows(stats.units.of_row), own_rows(stats.gate_from_start), stats.start,
            stats.units.are_ordinary()};
  }

  CW_DEVICE Meeting meet(const KeyStats& keys, bool gated) const {
    const bool keys_are_ordinary = keys.units.are_ordinary();
    const float apart = gated ? start.since(keys.end) : 0.0f;
    return {ordinary && keys_are_ordinary, {gates.first + apart, gates.second + apart}};
  }

  /// Turns the products with an earlier tile's keys into logits to base 2. (P12)
  CW_DEVICE void to_logits(Accumulator& S, const KeyStats& keys, const Meeting& meeting,
                           bool gated) const {
    if (!meeting.is_ordinary) S = units * (S * keys.units.of_row);
    if (!gated) return;
    S = make_tile([&](int i) { return S.x[i] + keys.gate_to_end.at_column(i); }) + meeting.gates;
  }
};

/// The logits of a tile's queries on its own keys, from their image and QueryStats::own_max.
CW_DEVICE Accumulator own_logits(const Tile& image, Pair row_max) {
  return widen(load(image)) + row_max;
}

}  // namespace chunkwise::kernels::path::CW_RUNG
