// Normalizes the rows of a chunk where they landed, in shared memory. A warp takes a band of 16
// rows, and a thread has a number for each of the two that it would hold of a tile.
#pragma once

#include <cstdint>
#include <type_traits>

#include "cuda/common/gather.cuh"
#include "cuda/tile/shared.cuh"

namespace chunkwise::kernels::inline CW_RUNG {

/// x'x for the rows of a band. They are the diagonal of X X', which the tensor cores find in a
/// tenth of the instructions that unpacking the numbers would take.
template <class T, int kCount>
CW_DEVICE Pair band_squares(const SharedTile<T> (&tiles)[kCount], int band) {
  float upper[4] = {};
  float lower[4] = {};
  unrolled<4 * kCount>([&](int j) {
    std::uint32_t X[4];
    load_block<false>(X, tiles[j / 4], band, j % 4);
    const std::uint32_t upper_rows[] = {X[0], X[2]};
    const std::uint32_t lower_rows[] = {X[1], X[3]};
    warp_multiply_add<T>(upper, X, upper_rows);
    warp_multiply_add<T>(lower, X, lower_rows);
  });
  const int row = lane() / 4;
  const int on_diagonal = 4 * row + row / 2;
  return {shuffle(row % 2 == 0 ? upper[0] : upper[1], on_diagonal),
          shuffle(row % 2 == 0 ? lower[2] : lower[3], on_diagonal)};
}

/// r = 1 / sqrt(x'x + epsilon). (D15)
CW_DEVICE Pair inverse_norms(Pair squares) {
  return {fast_rsqrt(squares.first + kNormEpsilon), fast_rsqrt(squares.second + kNormEpsilon)};
}

/// Both numbers of a word, times r. As a sum of two bf16, r is exact enough to spare unpacking
/// them. fp16 has not the range for that.
template <class T>
CW_DEVICE std::uint32_t scale_word(std::uint32_t word, float r) {
  if constexpr (std::is_same_v<T, bf16>) {
    const std::uint32_t high = pack<T>(r, r);
    const float rest = r - unpack<T>(high).first;
    return multiply_add_bf16(word, high, multiply_add_bf16(word, pack<T>(rest, rest), 0));
  } else {
    return pack<T>(r * unpack<T>(word).first, r * unpack<T>(word).second);
  }
}

template <class T, int kCount>
CW_DEVICE void scale_band(SharedTile<T> (&tiles)[kCount], int band, Pair r) {
  unrolled<2 * kCount>([&](int half) {  // Two loads in flight are all that there are registers for.
    std::uint32_t X[2][4];
    unrolled<2>([&](int j) { load_block<false>(X[j], tiles[half / 2], band, 2 * (half % 2) + j); });
    if constexpr (!kHopper) sync_warp();
    unrolled<2>([&](int j) {
      unrolled<4>(
          [&](int m) { X[j][m] = scale_word<T>(X[j][m], m % 2 == 0 ? r.first : r.second); });
      store_block<false>(tiles[half / 2], band, 2 * (half % 2) + j, X[j]);
    });
  });
}

/// Returns the rows' r.
template <class T, int kCount>
CW_DEVICE Pair normalize_band(SharedTile<T> (&tiles)[kCount], int band) {
  const Pair r = inverse_norms(band_squares(tiles, band));
  scale_band(tiles, band, r);
  return r;
}

}  // namespace chunkwise::kernels::inline CW_RUNG
