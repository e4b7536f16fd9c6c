// Block floating point: a row, or a whole tile, is held as 16-bit numbers times one float32 `unit`.
// That gives float16 the range of float32. A unit is a power of two, so dividing by it is exact.
#pragma once

#include <cmath>
#include <cstdint>

#include "cuda/tile/registers.cuh"

namespace chunkwise::tile {

/// The unit of zero. Its reciprocal, and that of the largest unit, are far from overflowing.
inline constexpr float kSmallestUnit = 0x1p-120f;
inline constexpr float kLargestUnit = 0x1p120f;

/// The unit in which a magnitude of `max_abs` is from 1 to 2.
CW_DEVICE float unit_of(float max_abs) {
  constexpr std::uint32_t kExponent = 0x7f800000;
  return float_from_bits(bits_of(std::fmin(std::fmax(max_abs, kSmallestUnit), kLargestUnit)) &
                         kExponent);
}

/// 1 / unit, exactly: it negates the exponent.
CW_DEVICE float per(float unit) { return float_from_bits(0x7f000000 - bits_of(unit)); }

// A Pair below has one number for each of a thread's two rows of a tile.

CW_DEVICE Pair unit_of(Pair max_abs) { return {unit_of(max_abs.first), unit_of(max_abs.second)}; }
CW_DEVICE Pair per(Pair units) { return {per(units.first), per(units.second)}; }

CW_DEVICE Pair operator*(Pair a, Pair b) { return {a.first * b.first, a.second * b.second}; }
CW_DEVICE Pair operator*(float a, Pair b) { return {a * b.first, a * b.second}; }

CW_DEVICE Pair max_of(Pair a, Pair b) {
  return {std::fmax(a.first, b.first), std::fmax(a.second, b.second)};
}

/// The entries for this thread's rows.
CW_DEVICE Pair own_rows(const Vector& numbers) { return {numbers.at_row(0), numbers.at_row(2)}; }

CW_DEVICE void store_own_rows(Vector& numbers, Pair own) {
  for_own_rows(own, [&](int row, float number) { numbers[row] = number; });
}

/// The largest magnitudes among this thread's own elements, and `others`. NaN is passed over.
CW_DEVICE Pair own_max_abs(const Accumulator& tile, Pair others = {}) {
  for_each_element([&](int i) {
    float& max_abs = i / 2 % 2 == 0 ? others.first : others.second;
    max_abs = std::fmax(max_abs, std::abs(tile.x[i]));
  });
  return others;
}

template <int kCount>
CW_DEVICE Pair own_max_abs(const Accumulator (&tiles)[kCount]) {
  Pair max_abs{};
  unrolled<kCount>([&](int c) { max_abs = own_max_abs(tiles[c], max_abs); });
  return max_abs;
}

/// From each thread's own largest magnitudes to those of its whole rows, which four lanes share.
CW_DEVICE Pair row_max_abs(Pair own) {
  return {max_of_lanes<4>(own.first), max_of_lanes<4>(own.second)};
}

/// Where the four warps of a warpgroup compare their largest magnitudes, in shared memory.
struct alignas(16) WarpMaxAbs {
  float of_warp[4];
};

/// The largest magnitude in a warpgroup. The group must synchronize before `shared` is used again.
CW_DEVICE float group_max_abs(Pair own, WarpMaxAbs& shared) {
  float max_abs = max_of_lanes(std::fmax(own.first, own.second));
  if (lane() == 0) shared.of_warp[warp_in_group()] = max_abs;
  sync_group();  // All four are there.
  for (const float other : shared.of_warp) max_abs = std::fmax(max_abs, other);
  return max_abs;
}

}  // namespace chunkwise::tile
