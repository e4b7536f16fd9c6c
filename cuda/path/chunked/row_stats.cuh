// Row statistics: the per-token numbers that are loaded with each tile of queries or keys.
//
// A query or key is rounded again each time that it is moved, and bfloat16 has too few bits for
// that. So it is stored in float16, whatever the inputs' type, and each row has a unit of its own
// (tile/units.cuh). No token's size then affects another's digits. A query's unit includes the
// scale and log2(e), so a logit is the product of two rows and their two units.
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

  /// Rows of ordinary size have the unit 1. If all do, a kernel need not multiply by the units, and
  /// the logits are small enough for the two backward kernels to agree on them.
  CW_DEVICE bool are_ordinary() const {
    return !(any_in_warp[0] | any_in_warp[1] | any_in_warp[2] | any_in_warp[3]);
  }

  /// A whole warpgroup calls this, each thread with the units of its two rows.
  CW_DEVICE void set(Pair own) {
    store_own_rows(of_row, own);
    const bool any = any_lane(own.first != 1 || own.second != 1);
    if (lane() == 0) any_in_warp[warp_in_group()] = any;
  }
};

/// For a tile of keys and a query head.
struct alignas(16) KeyStats {
  RowUnits units;
  Vector gate_to_end;
  GateSum end;
};

/// For a tile of queries. `own_max` and `lse` are to base 2.
struct alignas(16) QueryStats {
  RowUnits units;
  Vector own_max;  ///< Each row's largest logit on the tile's own keys.
  Vector gate_from_start;
  GateSum start;

  // The queries' backward kernel writes the rest, for the keys' backward kernel.
  Vector lse;           ///< The log-sum-exp.
  Vector lse_at_start;  ///< `lse` minus `gate_from_start`.
  Vector delta;         ///< do'o.
  Vector delta_error;   ///< With a gate: the mean of do'v under the weights, minus `delta`. (P23)
  /// The key that has over half of a query's attention, and its weight. They stay -1 and 0 unless
  /// that key lies in an earlier tile, and one of the two tiles has a unit other than 1.
  int top_key[kTile];
  Vector top_weight;
};

}  // namespace chunkwise::kernels::path::CW_RUNG
