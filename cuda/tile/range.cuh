// Keeps a product's operands within the range of their type. bfloat16 has float32's range, so its
// units are all 1 and cost nothing. float16 needs those of units.cuh.
#pragma once

#include <type_traits>

#include "cuda/tile/products.cuh"
#include "cuda/tile/units.cuh"

namespace chunkwise::tile {

template <class T>
inline constexpr bool kNeedsUnits = std::is_same_v<T, fp16>;

/// The unit that puts `max_abs` between 2^14 and 2^15, at the top of float16's range. Numbers that
/// are 2^28 times smaller then still have all their digits.
CW_DEVICE float top_unit(float max_abs) { return unit_of(0x1p-14f * max_abs); }
CW_DEVICE Pair top_unit(Pair max_abs) { return unit_of(0x1p-14f * max_abs); }

/// Those of this thread's two rows of a tile, or of several tiles side by side.
template <class Tiles>
CW_DEVICE Pair top_units_of_rows(const Tiles& tiles) {
  return top_unit(row_max_abs(own_max_abs(tiles)));
}

/// A sum that a product adds to is first divided by that product's units, of which there may be
/// two. With units no smaller than this, sums of up to 2^40 do not then overflow.
inline constexpr float kLeastUnitOfAddend = 0x1p-44f;

/// A tile rounded to T, with a unit for each row. A product that has it on the left comes out in
/// the same units.
template <class T>
struct RowsInUnits {
  Pair units{1, 1};
  Operand<T> rounded;

  CW_DEVICE explicit RowsInUnits(const Accumulator& tile, float least_unit = 0) {
    if constexpr (kNeedsUnits<T>) {
      units = top_units_of_rows(tile);
      if (least_unit > 0) units = max_of(units, {least_unit, least_unit});
      rounded = narrow<T>(per(units) * tile);
    } else {
      rounded = narrow<T>(tile);
    }
  }

  /// What rounding has left out of `tile`, in the same units.
  CW_DEVICE Operand<T> rest_of(const Accumulator& tile) const {
    return narrow_rest<T>(per(units) * tile);
  }

  /// For a tile that goes to shared memory: its units go there too.
  CW_DEVICE void store_units(Vector& shared) const {
    if constexpr (kNeedsUnits<T>) store_own_rows(shared, units);
  }
};

/// The same, for a product that is added to a sum by add_in_units().
template <class T>
CW_DEVICE RowsInUnits<T> addend(const Accumulator& tile) {
  return RowsInUnits<T>(tile, kLeastUnitOfAddend);
}

/// One unit for all the tiles of kGroups warpgroups, in shared memory. A factor needs that if its
/// rows are summed over, or if it is also used transposed.
template <class T, int kGroups = 1>
class SharedUnit {
 public:
  /// All threads of those warpgroups call it with their tiles, and wait for one another. No thread
  /// may still be about to get() the unit before.
  template <class Tiles>
  CW_DEVICE float choose(const Tiles& tiles, int group = 0) {
    if constexpr (kNeedsUnits<T>) {
      const Pair own = own_max_abs(tiles);
      const float max_abs = max_of_lanes(std::fmax(own.first, own.second));
      if (lane() == 0) of_group_[group].of_warp[warp_in_group()] = max_abs;
      kGroups == 1 ? sync_group() : sync_first_groups<kGroups>();
    }
    return get();
  }

  CW_DEVICE float get() const {
    if constexpr (!kNeedsUnits<T>) return 1;
    float max_abs = 0;
    unrolled<4 * kGroups>(
        [&](int w) { max_abs = std::fmax(max_abs, of_group_[w / 4].of_warp[w % 4]); });
    // An infinite entry makes the unit NaN. A huge unit would pass the other entries off as zeros.
    return std::fmax(top_unit(max_abs), kLeastUnitOfAddend) + 0.0f * max_abs;
  }

  /// choose(), and the tile rounded in that unit.
  CW_DEVICE Operand<T> round(const Accumulator& tile, int group = 0) {
    return narrow<T>(per(choose(tile, group)) * tile);
  }

 private:
  WarpMaxAbs of_group_[kGroups];
};

inline namespace CW_RUNG {

CW_DEVICE void scale_rows(Pair factors, Accumulator& tile) { tile = factors * tile; }

template <int kCount>
CW_DEVICE void scale_rows(Pair factors, Accumulator (&tiles)[kCount]) {
  unrolled<kCount>([&](int i) { tiles[i] = factors * tiles[i]; });
}

/// Calls start_products(), which adds to `sums` products that come out in these units for each row.
/// The sums are held in the same units meanwhile, which is exact. In float16 it waits for all
/// products; in bfloat16 it only starts these.
template <class T, class Sums, class Function>
CW_DEVICE void add_in_units(Sums& sums, Pair units, const Function& start_products) {
  if constexpr (kNeedsUnits<T>) scale_rows(per(units), sums);
  start_products();
  if constexpr (kNeedsUnits<T>) {
    wait_for(sums);
    scale_rows(units, sums);
  }
}

template <class T, class Sums, class Function>
CW_DEVICE void add_in_units(Sums& sums, float unit, const Function& start_products) {
  add_in_units<T>(sums, Pair{unit, unit}, start_products);
}

/// sums += left right, for an addend() on the left.
template <class Sums, class T, class Right>
CW_DEVICE void add_rounded(Sums& sums, const RowsInUnits<T>& left, const Right& right) {
  add_in_units<T>(sums, left.units, [&] { multiply_add(sums, left.rounded, right); });
}

/// sum += left scores'. `scores` is an addend() in shared memory, so its rows' units are those of
/// the product's columns. `left_units` are those of the product's rows.
template <class T>
CW_DEVICE void add_scored(Accumulator& sum, const Operand<T>& left, const SharedTile<T>& scores,
                          const Vector& score_units, Pair left_units = {1, 1}) {
  if constexpr (kNeedsUnits<T>) {
    sum = make_tile([&](int i) { return sum.x[i] * per(score_units.at_column(i)); });
  }
  add_in_units<T>(sum, left_units, [&] { multiply_add(sum, left, transposed(scores)); });
  if constexpr (kNeedsUnits<T>) sum = sum * score_units;
}

}  // namespace CW_RUNG

}  // namespace chunkwise::tile
