// Keeps a product's operands within the range of their type. bfloat16 has float32's range, so its
// units are all 1 and cost nothing. float16 needs those of units.cuh.
#pragma once

#include <type_traits>

#include "cuda/tile/units.cuh"

namespace chunkwise::tile {

template <class T>
inline constexpr bool kNeedsUnits = std::is_same_v<T, fp16>;

/// The unit that puts `peak` between 2^14 and 2^15, at the top of float16's range. Numbers that are
/// 2^28 times smaller then still have all their digits.
CW_DEVICE float top_unit(float peak) { return unit_of(0x1p-14f * peak); }
CW_DEVICE Pair top_unit(Pair peaks) { return unit_of(0x1p-14f * peaks); }

/// Those of this thread's two rows of a tile, or of several tiles side by side.
template <class Tiles>
CW_DEVICE Pair top_units_of_rows(const Tiles& tiles) {
  return top_unit(row_max_abs(own_max_abs(tiles)));
}

/// A tile rounded to T, with a unit for each row. A product that has it on the left comes out in
/// the same units.
template <class T>
struct RowsInUnits {
  Pair units{1, 1};
  Operand<T> rounded;

  CW_DEVICE explicit RowsInUnits(const Accumulator& tile) {
    if constexpr (kNeedsUnits<T>) {
      units = top_units_of_rows(tile);
      rounded = narrow<T>(per(units) * tile);
    } else {
      rounded = narrow<T>(tile);
    }
  }
};

}  // namespace chunkwise::tile
