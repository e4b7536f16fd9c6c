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

#include <cstdint>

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
    return *reinterpret_cast<const std::uint32_t*>(any_in_warp) == 0;
  }

  /// A whole warpgroup calls this, each thread with the units of its two rows.
  CW_DEVICE void set(Pair own) {
    store_own_rows(of_row, own);
    const bool any = any_lane(own.first != 1 || own.second != 1);
    if (lane() == 0) any_in_warp[warp_in_group()] = any;
  }
};

/// A GateSum with its float64 in three float32s, exactly. On Hopper, arithmetic in float64 waits
/// until the tensor cores are free.
struct alignas(16) SplitGateSum {
  float high, middle, low;
  int cuts;

  CW_DEVICE static SplitGateSum of(const GateSum& sum) {
    const auto high = static_cast<float>(sum.finite);
    const auto middle = static_cast<float>(sum.finite - high);
    return {high, middle, static_cast<float>(sum.finite - high - middle),
            static_cast<int>(sum.cuts)};
  }

  /// In this order, terms that nearly cancel do so exactly.
  CW_DEVICE float since(const SplitGateSum& earlier) const {
    const float difference = high - earlier.high + middle - earlier.middle + (low - earlier.low);
    return cuts == earlier.cuts ? difference : -INFINITY;
  }
};

/// For a tile of keys and a query head.
struct alignas(16) KeyStats {
  RowUnits units;
  Vector gate_to_end;
  SplitGateSum end;
};

/// For a tile of queries. Its logits are to base 2.
struct alignas(16) QueryStats {
  RowUnits units;
  Vector own_max;  ///< Each row's largest logit on the tile's own keys.
  Vector gate_from_start;
  SplitGateSum start;
};

/// The queries' backward kernel writes these, for the keys' backward kernel.
struct alignas(16) BackwardStats : QueryStats {
  Vector lse;           ///< The log-sum-exp.
  Vector lse_at_start;  ///< `lse` minus `gate_from_start`.
  Vector delta;         ///< do'o.
  Vector delta_error;   ///< With a gate: the mean of do'v under the weights, minus `delta`. (P23)
  /// The key that has over half of a query's attention, and its weight. They stay -1 and 0 unless
  /// that key lies in an earlier tile, and one of the two tiles has a unit other than 1.
  int top_key[kTile];
  Vector top_weight;
};

/// What a consumer needs to know of its own tile and another together. It finds this while their
/// product runs.
struct Meeting {
  bool is_ordinary;  ///< Whether all units of both are 1.
  Pair gates;        ///< What the gate adds to this thread's rows, up to the other tile's edge.
};

}  // namespace chunkwise::kernels::path::CW_RUNG
