// Blocks of 16 x 16, for work that is too small for a tile. Each belongs to one warp. Its own
// products are finished when they return, on either rung.
#pragma once

#include <cstdint>
#include <type_traits>

#include "cuda/tile/products.cuh"

namespace chunkwise::tile::inline CW_RUNG {

/// Block j of this warp's rows.
CW_DEVICE BlockSum block_of(const Accumulator& tile, int j) {
  BlockSum block;
  unrolled<8>([&](int e) { block.x[e] = tile.x[8 * j + e]; });
  return block;
}

CW_DEVICE BlockSum operator+(BlockSum a, const BlockSum& b) {
  unrolled<8>([&](int e) { a.x[e] += b.x[e]; });
  return a;
}

CW_DEVICE BlockSum either(bool is_first, const BlockSum& first, const BlockSum& second) {
  BlockSum block;
  unrolled<8>([&](int e) { block.x[e] = is_first ? first.x[e] : second.x[e]; });
  return block;
}

/// This warp's block on the diagonal.
CW_DEVICE BlockSum diagonal_block(const Accumulator& tile) {
  BlockSum own = block_of(tile, 3);
  unrolled<3>([&](int j) { own = either(j == warp_in_group(), block_of(tile, j), own); });
  return own;
}

/// The entries of its diagonal in this thread's two rows.
CW_DEVICE Pair diagonal_of(const BlockSum& block) {
  const bool is_even = lane() / 4 % 2 == 0;
  return from_diagonal({is_even ? block.x[0] : block.x[1], is_even ? block.x[6] : block.x[7]});
}

/// Two of a Block16's four matrices.
inline constexpr int kLowerLeft = 1;
inline constexpr int kUpperRight = 2;

/// A BlockSum as a sum of kTerms blocks of type T, the largest first. Each has four 8 x 8 matrices,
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
};

/// How a warpgroup multiplies each warp's block by the same right factor. On Hopper a warp's own
/// products are the faster, unless other warpgroups keep the tensor cores busy: then each of their
/// instructions waits its turn, and wgmma needs a third as many.
template <bool kCrowded>
struct BlockProducts {
  static constexpr bool kByWarpgroup = kHopper && kCrowded;

  /// Waits until every warp has stored its part of a right factor.
  CW_DEVICE static void publish() {
    if constexpr (kByWarpgroup) fence_async();
    sync_group();
  }

  /// products = left right, where that is kCount blocks in a row of `tiles`, from block (i, j) on.
  template <int kCount, class T, int kTerms>
  CW_DEVICE static void start(BlockSum (&products)[kCount], const Block16<T, kTerms>& left,
                              const SharedTile<T> (&tiles)[kTerms], int i, int j) {
    using Block = Block16<T, kTerms>;
    if constexpr (kByWarpgroup) {
      start_block_products<Block::kProducts>(products, left.pair, tiles, i, j);
    } else {
      unrolled<kCount>(
          [&](int n) { products[n] = left.times(Block::template load<true>(tiles, i, j + n)); });
    }
  }

  CW_DEVICE static void wait(auto&... products) {
    if constexpr (kByWarpgroup) wait_for(products...);
  }
};

}  // namespace chunkwise::tile::inline CW_RUNG
