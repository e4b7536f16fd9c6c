// Blocks of 16 x 16, for work that is too small for a tile. Each belongs to one warp, and on either
// rung its products are finished when they return.
#pragma once

#include <cstdint>
#include <type_traits>

#include "cuda/tile/shared.cuh"

namespace chunkwise::tile::inline CW_RUNG {

/// A warp's 16 x 16 block in float32, laid out like the first eight elements of an Accumulator.
struct BlockSum {
  float x[8] = {};
};

/// Block j of this warp's rows.
CW_DEVICE BlockSum block_of(const Accumulator& tile, int j) {
  BlockSum block;
  unrolled<8>([&](int e) { block.x[e] = tile.x[8 * j + e]; });
  return block;
}

/// Two of a Block16's four matrices.
inline constexpr int kLowerLeft = 1;
inline constexpr int kLowerRight = 3;

/// The same as a sum of kTerms blocks of type T, the largest first. Each has four 8 x 8 matrices,
/// down first, then across. A right factor holds each of those transposed.
template <class T, int kTerms = 1>
struct Block16 {
  using Tiles = SharedTile<T>[kTerms];

  std::uint32_t pair[kTerms][4];

  /// Calls f(term, matrix).
  template <class Function>
  CW_DEVICE static void for_each(const Function& f) {
#pragma unroll
    for (int e = 0; e < 4 * kTerms; ++e) f(e / 4, e % 4);
  }

  CW_DEVICE static Block16 left(BlockSum rest) {
    Block16 block;
    for_each([&](int t, int m) {
      block.pair[t][m] = pack<T>(rest.x[2 * m], rest.x[2 * m + 1]);
      const Pair taken = unpack<T>(block.pair[t][m]);
      rest.x[2 * m] -= taken.first;
      rest.x[2 * m + 1] -= taken.second;
    });
    return block;
  }

  /// With zeros in all but one of the four matrices.
  CW_DEVICE Block16 only(int matrix) const {
    Block16 block;
    for_each([&](int t, int m) { block.pair[t][m] = m == matrix ? pair[t][m] : 0; });
    return block;
  }

  /// Block (i, j) of the tiles' sum, or of its transpose.
  template <bool kAsRight, bool kTransposed = false>
  CW_DEVICE static Block16 load(const Tiles& tiles, int i, int j) {
    Block16 block;
#pragma unroll
    for (int t = 0; t < kTerms; ++t)
      load_block<kTransposed, kAsRight>(block.pair[t], tiles[t], i, j);
    return block;
  }

  CW_DEVICE void store(Tiles& tiles, int i, int j) const {
#pragma unroll
    for (int t = 0; t < kTerms; ++t) store_block<false>(tiles[t], i, j, pair[t]);
  }

  /// The products of one term with another. In fp16, that of the two small terms is negligible.
  static constexpr int kProducts = std::is_same_v<T, fp16> ? 2 * kTerms - 1 : kTerms * kTerms;

  /// `sum` plus the product of this block and `right`.
  CW_DEVICE BlockSum times(const Block16& right, BlockSum sum = {}) const {
    unrolled<kProducts>([&](int e) {
      warp_multiply_add<T>(&sum.x[0], pair[e / 2], &right.pair[e % 2][0]);
      warp_multiply_add<T>(&sum.x[4], pair[e / 2], &right.pair[e % 2][2]);
    });
    return sum;
  }

  /// The lower left 8 x 8 matrix of the product of this block and `right`, with zeros elsewhere.
  /// Each product has a sum of its own, so none waits for another.
  CW_DEVICE BlockSum lower_left_of_product(const Block16& right) const {
    BlockSum sum;
    unrolled<kProducts>([&](int e) {
      float term[4] = {};
      warp_multiply_add<T>(term, pair[e / 2], right.pair[e % 2]);
      unrolled<2>([&](int c) { sum.x[2 * kLowerLeft + c] += term[2 * kLowerLeft + c]; });
    });
    return sum;
  }
};

}  // namespace chunkwise::tile::inline CW_RUNG
