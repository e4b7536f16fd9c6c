// Products of tiles on the tensor cores.
//
// On Hopper a product only starts here. Until wait_for() has returned, its accumulator must not be
// touched and its shared tiles must not be written. Products run in the order in which they were
// started. The portable rung finishes each at once, so code that keeps this rule is right on both.
#pragma once

#include "cuda/tile/shared.cuh"

namespace chunkwise::tile::inline CW_RUNG {

template <class View>
inline constexpr bool kIsTransposed = false;
template <class Tile>
inline constexpr bool kIsTransposed<Transposed<Tile>> = true;

template <class T>
CW_DEVICE const SharedTile<T>* stored(const SharedTile<T>& tile) {
  return &tile;
}

template <class Tile>
CW_DEVICE const Tile* stored(Transposed<Tile> view) {
  return &view.tile;
}

/// A warp's 16 rows of a product, in 32 instructions. Each warp reads all of the right factor.
template <int kSteps, bool kTransposeRight, class T>
CW_DEVICE void multiply_by_warps(Accumulator& sum, const Operand<T>& left,
                                 const SharedTile<T>& right) {
  unrolled<4 * kSteps>([&](int block) {
    const int depth = block / 4;
    const int column = block % 4;
    std::uint32_t pairs[4];
    load_block<kTransposeRight, /*kAsRight=*/true>(pairs, right, depth, column);
    warp_multiply_add<T>(&sum.x[8 * column], &left.pair[4 * depth], &pairs[0]);
    warp_multiply_add<T>(&sum.x[8 * column + 4], &left.pair[4 * depth], &pairs[2]);
  });
}

/// sum = left right, or sum += left right if `add`. Each factor is a SharedTile or its
/// transposed(); the left one may be an Operand. Only its first kDepth columns count.
template <int kDepth = kTile, class Left, class Right>
CW_DEVICE void multiply(Accumulator& sum, const Left& left, const Right& right, bool add = false) {
  constexpr int kSteps = kDepth / 16;
  constexpr bool kInRegisters = requires { left.pair; };
  if constexpr (kHopper && kInRegisters) {
    start_product<kSteps, kIsTransposed<Right>>(sum, add, left, *stored(right));
  } else if constexpr (kHopper) {
    start_product<kSteps, kIsTransposed<Left>, kIsTransposed<Right>>(sum, add, *stored(left),
                                                                     *stored(right));
  } else if constexpr (kInRegisters) {
    if (!add) sum = {};
    multiply_by_warps<kSteps, kIsTransposed<Right>>(sum, left, *stored(right));
  } else {
    multiply<kDepth>(sum, load(left), right, add);
  }
}

template <class Left, class Right>
CW_DEVICE void multiply_add(Accumulator& sum, const Left& left, const Right& right) {
  multiply(sum, left, right, /*add=*/true);
}

/// The width of a matrix, which is an array of tiles or stands for one.
template <class Matrix>
inline constexpr int kTilesIn = Matrix::kTiles;
template <class Tile, int kCount>
inline constexpr int kTilesIn<Tile[kCount]> = kCount;

/// sum = left right': the dot products of the rows of two matrices.
template <class Left, class Right>
CW_DEVICE void multiply_rows(Accumulator& sum, const Left& left, const Right& right) {
  static_assert(kTilesIn<Left> == kTilesIn<Right>);
#pragma unroll
  for (int i = 0; i < kTilesIn<Right>; ++i)
    multiply(sum, left[i], transposed(right[i]), /*add=*/i > 0);
}

/// sums += left right, for a right factor that is kCount tiles wide.
template <class Left, class T, int kCount>
CW_DEVICE void multiply_add(Accumulator (&sums)[kCount], const Left& left,
                            const SharedTile<T> (&right)[kCount]) {
#pragma unroll
  for (int i = 0; i < kCount; ++i) multiply_add(sums[i], left, right[i]);
}

template <class Sum, int kCount>
CW_DEVICE void pin(Sum (&tiles)[kCount]) {
#pragma unroll
  for (int i = 0; i < kCount; ++i) pin(tiles[i]);
}

/// Waits for all products but the kRunning newest. Name the accumulators, or arrays of them, that
/// are then complete.
template <int kRunning = 0, class... Results>
CW_DEVICE void wait_for(Results&... results) {
  if constexpr (kHopper) {
    wait_for_products<kRunning>();
    (pin(results), ...);
  }
}

/// multiply() and multiply_rows(), waited for.
template <class Left, class Right>
CW_DEVICE Accumulator product(const Left& left, const Right& right) {
  Accumulator sum;
  multiply(sum, left, right);
  wait_for(sum);
  return sum;
}

template <class Left, class Right>
CW_DEVICE Accumulator row_products(const Left& left, const Right& right) {
  Accumulator sum;
  multiply_rows(sum, left, right);
  wait_for(sum);
  return sum;
}

}  // namespace chunkwise::tile::inline CW_RUNG
