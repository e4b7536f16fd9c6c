// The 153 features of a vector of 16, laid out for the tensor cores. A thread takes a token.
//
// They fill ten groups of 16 slots. The products x[i] x[(i + d) % 16] for d = 0 to 7, and half of
// those for d = 8, name each pair once, and every index is known when the loops are unrolled.
//
//     groups 0 to 7    the products at distance d
//     group 8          8 products at distance 8, the constant, and 7 zeros
//     group 9          x itself
#pragma once

#include <cstdint>

#include "cuda/based/call.cuh"
#include "cuda/tile/shared.cuh"

namespace chunkwise::kernels::based::CW_RUNG {

inline constexpr int kFeatureTiles = 3;
inline constexpr int kSlots = kFeatureTiles * kTile;
inline constexpr int kConstantSlot = 8 * kChunkedK + 8;
inline constexpr int kLinearSlots = 9 * kChunkedK;
inline constexpr int kUsedSlots = 10 * kChunkedK;

template <class T>
using FeatureTiles = SharedTile<T>[kFeatureTiles];

/// The two factors of a slot below kConstantSlot.
constexpr int first_factor(int slot) { return slot % kChunkedK; }
constexpr int second_factor(int slot) { return (slot + slot / kChunkedK) % kChunkedK; }

/// The row of a state for keys of size K that a slot holds. If it holds none, a row past the end.
CW_DEVICE int state_row(int slot, int K) {
  const int i = first_factor(slot);
  const int j = second_factor(slot);
  if (slot < kConstantSlot)
    return larger(i, j) < K ? row_of_pair(smaller(i, j), larger(i, j), K) : kSlots;
  if (slot == kConstantSlot) return 0;
  return slot >= kLinearSlots && slot < kUsedSlots && i < K ? 1 + i : kSlots;
}

/// A token's vector, times its map's factor.
struct Scaled {
  float x[kChunkedK];
  FeatureMap map;

  template <class T>
  CW_DEVICE Scaled(const SharedTile<T>& tile, int token, FeatureMap given) : map(given) {
#pragma unroll
    for (int c = 0; c < kChunkedK / 8; ++c) read_piece<T>(piece(tile, token, c), &x[8 * c]);
#pragma unroll
    for (int i = 0; i < kChunkedK; ++i) x[i] *= map.factor;
  }

  /// (B2)
  CW_DEVICE float feature(int slot) const {
    const float own = x[first_factor(slot)];
    if (slot < kChunkedK) return map.square * own * own;
    if (slot < kConstantSlot) return own * x[second_factor(slot)];
    if (slot < kLinearSlots) return slot == kConstantSlot ? 1.0f : 0.0f;
    return own;
  }

  template <class T>
  CW_DEVICE void write_features(FeatureTiles<T>& tiles, int token) const {
#pragma unroll
    for (int c = 0; c < kUsedSlots / 8; ++c) {
      float eight[8];
#pragma unroll
      for (int i = 0; i < 8; ++i) eight[i] = feature(8 * c + i);
      piece(tiles[c / 8], token, c % 8) = make_piece<T>(eight);
    }
  }

  /// Adds to dx what reaches the unscaled vector from the gradient of its features. (B13)
  template <class T>
  CW_DEVICE void chain(const FeatureTiles<T>& d_features, int token, float (&dx)[kChunkedK]) const {
    float sums[kChunkedK] = {};
#pragma unroll
    for (int c = 0; c < kUsedSlots / 8; ++c) {
      float eight[8];
      read_piece<T>(piece(d_features[c / 8], token, c % 8), eight);
#pragma unroll
      for (int e = 0; e < 8; ++e) add_through(8 * c + e, eight[e], sums);
    }
#pragma unroll
    for (int i = 0; i < kChunkedK; ++i) dx[i] += map.factor * sums[i];
  }

 private:
  CW_DEVICE void add_through(int slot, float gradient, float (&sums)[kChunkedK]) const {
    const int i = first_factor(slot);
    const int j = second_factor(slot);
    if (slot < kChunkedK) {
      sums[i] += 2 * map.square * gradient * x[i];
    } else if (slot < kConstantSlot) {
      sums[i] += gradient * x[j];
      sums[j] += gradient * x[i];
    } else if (slot >= kLinearSlots) {
      sums[i] += gradient;
    }
  }
};

/// Zeroes a token's slots past the tenth group. Once is enough: nothing writes there again.
template <class T>
CW_DEVICE void clear_unused_slots(FeatureTiles<T>& tiles, int token) {
#pragma unroll
  for (int c = kUsedSlots / 8; c < kSlots / 8; ++c) piece(tiles[c / 8], token, c % 8) = Piece{};
}

}  // namespace chunkwise::kernels::based::CW_RUNG
