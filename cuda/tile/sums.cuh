// Sums along the rows and down the columns of tiles in registers, always in the same order.
#pragma once

#include "cuda/tile/registers.cuh"

namespace chunkwise::tile {

/// The row sums of any number of tiles. A thread adds up its own part of its two rows, and the four
/// lanes that share those rows meet only once, in store().
class RowSums {
 public:
  CW_DEVICE void add(const Accumulator& tile) {
    for_each_element([&](int i) { part_[i / 2 % 2] += tile.x[i]; });
  }

  CW_DEVICE void subtract(const Accumulator& tile) {
    for_each_element([&](int i) { part_[i / 2 % 2] -= tile.x[i]; });
  }

  CW_DEVICE void store(Vector& sums) const {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const float sum = sum_lanes<4>(part_[half]);
      if (lane() % 4 == 0) sums[row_of(2 * half)] = sum;
    }
  }

  /// The sums of this thread's two rows.
  CW_DEVICE Pair own() const { return {sum_lanes<4>(part_[0]), sum_lanes<4>(part_[1])}; }

  /// The sum of all 16 of this warp's rows.
  CW_DEVICE float warp_total() const { return sum_lanes(part_[0] + part_[1]); }

 private:
  float part_[2] = {};
};

/// Writes the row sums of one tile.
CW_DEVICE void store_row_sums(Vector& sums, const Accumulator& tile) {
  RowSums rows;
  rows.add(tile);
  rows.store(sums);
}

/// Gives half of a lane's 2 kKept sums to a partner, and adds the partner's share to the rest.
template <int kKept>
CW_DEVICE void trade_halves(float (&sums)[16]) {
  const bool keeps_high = (lane() & 2 * kKept) != 0;
#pragma unroll
  for (int c = 0; c < kKept; ++c) {
    const float low = sums[c];
    const float high = sums[c + kKept];
    sums[c] = (keeps_high ? high : low) + shuffle_xor(keeps_high ? low : high, 2 * kKept);
  }
}

/// The column sums of this warp's 16 rows. Lane l gets columns 2 l and 2 l + 1.
///
/// Eight lanes share each of a thread's 16 columns. Trading takes 14 shuffles, where summing every
/// column in every lane would take 48.
CW_DEVICE Pair warp_column_sums(const Accumulator& tile) {
  float sums[16];
#pragma unroll
  for (int c = 0; c < 16; ++c) sums[c] = tile.x[2 * c - c % 2] + tile.x[2 * c - c % 2 + 2];
  trade_halves<8>(sums);
  trade_halves<4>(sums);
  trade_halves<2>(sums);
  return {sums[0], sums[1]};
}

CW_DEVICE Pair operator+(Pair a, Pair b) { return {a.first + b.first, a.second + b.second}; }
CW_DEVICE Pair operator-(Pair a, Pair b) { return {a.first - b.first, a.second - b.second}; }

/// Entries 2 l and 2 l + 1 of the sum of several vectors, for lane l.
template <int kCount>
CW_DEVICE Pair sum_vectors(const Vector (&vectors)[kCount]) {
  Pair sum = vectors[0].pairs[lane()];
#pragma unroll
  for (int i = 1; i < kCount; ++i) sum = sum + vectors[i].pairs[lane()];
  return sum;
}

}  // namespace chunkwise::tile
