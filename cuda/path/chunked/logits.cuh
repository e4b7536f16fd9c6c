// A tile of queries, as the forward pass and the backward walk of the queries both see it. The two
// must find the very same logits: a large one that differed in its last bit would be far off.
#pragma once

#include "cuda/path/chunked/rows.cuh"

namespace chunkwise::kernels::path::CW_RUNG {

/// What a thread keeps of the QueryNotes of its two rows.
struct OwnQueries {
  Pair units{};
  Pair gates{};
  GateSum start{};
  bool ordinary = true;

  CW_DEVICE static OwnQueries of(const QueryNotes& notes) {
    return {own_rows(notes.units.of_row), own_rows(notes.gate_from_start), notes.start,
            notes.units.are_ordinary()};
  }

  CW_DEVICE bool are_ordinary_with(const KeyNotes& keys) const {
    return ordinary && keys.units.are_ordinary();
  }

  /// From the products with an earlier tile's keys to logits to base 2. (P12)
  CW_DEVICE void to_logits(Accumulator& S, const KeyNotes& keys, bool gated) const {
    if (!are_ordinary_with(keys)) S = units * (S * keys.units.of_row);
    if (!gated) return;
    const float apart = start.since(keys.end);
    S = make_tile([&](int i) { return S.x[i] + keys.gate_to_end.at_column(i); }) +
        Pair{gates.first + apart, gates.second + apart};
  }
};

/// The logits of a tile's queries on its own keys, from their image and QueryNotes::own_peak.
CW_DEVICE Accumulator own_logits(const Tile& image, Pair peaks) {
  return widen(load(image)) + peaks;
}

}  // namespace chunkwise::kernels::path::CW_RUNG
