// Blocks of 16 x 16, for work that is too small for a tile. Each belongs to one warp, and on either
// rung its products are finished when they return.
#pragma once

#include <cstdint>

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

  CW_DEVICE Block16 as_right() const {
    Block16 block;
    for_each([&](int t, int m) { block.pair[t][m] = transpose_matrix(pair[t][m]); });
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

  /// sum + this right, without the product of two small terms.
  CW_DEVICE BlockSum times(const Block16& right, BlockSum sum = {}) const {
#pragma unroll
    for (int e = 0; e < 2 * kTerms - 1; ++e) {
      warp_multiply_add<T>(&sum.x[0], pair[e / 2], &right.pair[e % 2][0]);
      warp_multiply_add<T>(&sum.x[4], pair[e / 2], &right.pair[e % 2][2]);
    }
    return sum;
  }
};

}  // namespace chunkwise::tile::inline CW_RUNG
