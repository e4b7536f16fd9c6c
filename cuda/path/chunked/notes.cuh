// The numbers that come one a token, and travel with a tile of queries or keys.
//
// A query or key is rounded again each time that it is carried, and bfloat16 has too few bits for
// that. So it travels in float16, whatever the inputs' type, and each row has a unit of its own
// (tile/units.cuh). No token's size then affects another's digits. A query also carries the scale,
// to base 2, so a logit is the product of two rows and their two units.
//
// Between tiles, the gate adds three sums to a logit: from the key to its tile's end, from there to
// the start of the query's tile, and from there to the query. All have one sign, so none cancels.
#pragma once

#include "cuda/path/gate.cuh"
#include "cuda/tile/units.cuh"

namespace chunkwise::kernels::path::CW_RUNG {

using namespace tile;

/// The units of a tile's rows.
struct alignas(16) RowUnits {
  Vector of_row;
  alignas(4) bool any_in_warp[4];  ///< Whether any of 16 rows has a unit other than 1.

  /// Rows of ordinary size have the unit 1. If all do, a kernel need not multiply by them, and
  /// their logits are small enough for the two backward walks to agree on them.
  CW_DEVICE bool are_ordinary() const {
    return !(any_in_warp[0] | any_in_warp[1] | any_in_warp[2] | any_in_warp[3]);
  }

  /// By a whole warpgroup.
  CW_DEVICE void set(Pair own) {
    store_own_rows(of_row, own);
    const bool any = any_lane(own.first != 1 || own.second != 1);
    if (lane() == 0) any_in_warp[warp_in_group()] = any;
  }
};

/// For a tile of keys and a query head.
struct alignas(16) KeyNotes {
  RowUnits units;
  Vector gate_to_end;
  GateSum end;
};

/// For a tile of queries. `own_peak` and `lse` are to base 2.
struct alignas(16) QueryNotes {
  RowUnits units;
  Vector own_peak;  ///< The largest logit within the tile, which has been taken from all of them.
  Vector gate_from_start;
  GateSum start;

  // The backward walk of the queries leaves these for that of the keys.
  Vector lse;           ///< The logarithm of the softmax's sum.
  Vector lse_at_start;  ///< The same, less `gate_from_start`.
  Vector delta;         ///< do'o.
  /// The key that has over half of a query's attention, and its weight. They stay -1 and 0 unless
  /// that key was met in another tile, where some unit was not 1.
  int top_key[kTile];
  Vector top_weight;
};

}  // namespace chunkwise::kernels::path::CW_RUNG
