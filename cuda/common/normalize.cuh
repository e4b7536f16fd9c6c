// Normalizes the rows of a chunk where they landed, in shared memory.
#pragma once

#include "cuda/common/gather.cuh"
#include "cuda/tile/shared.cuh"

namespace chunkwise::kernels::inline CW_RUNG {

/// x'x for one row x, which spans the tiles. When a warp's lanes take consecutive rows, the swizzle
/// keeps them in different banks.
template <class T, int kCount>
CW_DEVICE float row_squares(const SharedTile<T> (&tiles)[kCount], int row) {
  float squares = 0;
#pragma unroll 2
  for (int c = 0; c < 8 * kCount; ++c) {
    float x[8];
    read_piece<T>(piece(tiles[c / 8], row, c % 8), x);
    squares += (x[0] * x[0] + x[1] * x[1] + x[2] * x[2] + x[3] * x[3]) +
               (x[4] * x[4] + x[5] * x[5] + x[6] * x[6] + x[7] * x[7]);
  }
  return squares;
}

/// Replaces that row by x / sqrt(squares + epsilon). (D15)
template <class T, int kCount>
CW_DEVICE void normalize_row(SharedTile<T> (&tiles)[kCount], int row, float squares) {
  const float r = fast_rsqrt(squares + kNormEpsilon);
#pragma unroll 2
  for (int c = 0; c < 8 * kCount; ++c) {
    Piece& place = piece(tiles[c / 8], row, c % 8);
    float x[8];
    read_piece<T>(place, x);
#pragma unroll
    for (int i = 0; i < 8; ++i) x[i] *= r;
    place = make_piece<T>(x);
  }
}

template <class T, int kCount>
CW_DEVICE void normalize_row(SharedTile<T> (&tiles)[kCount], int row) {
  normalize_row(tiles, row, row_squares(tiles, row));
}

}  // namespace chunkwise::kernels::inline CW_RUNG
