// The 153 features of a vector of 16, laid out for the tensor cores. A thread takes a token.
//
// They fill ten groups of 16 slots. The products x[i] x[(i + d) % 16] for d = 0 to 7, and half of
// those for d = 8, name each pair once, and every index is known when the loops are unrolled.
//
//     groups 0 to 7    the products at distance d
//     group 8          8 products at distance 8, the constant, and 7 zeros
//     group 9          x itself
#pragma once

#include <cmath>
#include <cstdint>

#include "cuda/based/call.cuh"
#include "cuda/tile/range.cuh"
#include "cuda/tile/shared.cuh"

namespace chunkwise::kernels::based::CW_RUNG {

inline constexpr int kFeatureTiles = 3;
inline constexpr int kSlots = kFeatureTiles * kTile;
inline constexpr int kConstantSlot = 8 * kChunkedK + 8;
inline constexpr int kCentreSlot = kConstantSlot + 1;  ///< One of the zeros: see centre.cuh.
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

/// The result of the chain rule for a token's vector x. D is the gradient of its features.
struct Chained {
  float dx[kChunkedK] = {};  ///< The gradient of the vector times its map's factor.
  float dot = 0;             ///< The features' dot product with D.
  float at_centre = 0;       ///< D's entry in kCentreSlot.
};

/// A token's vector, times its map's factor.
struct ScaledVector {
  float x[kChunkedK];
  FeatureMap map;

  template <class T>
  CW_DEVICE ScaledVector(const SharedTile<T>& tile, int token, FeatureMap given) : map(given) {
#pragma unroll
    for (int c = 0; c < kChunkedK / 8; ++c) read_piece<T>(piece(tile, token, c), &x[8 * c]);
#pragma unroll
    for (int i = 0; i < kChunkedK; ++i) x[i] *= map.factor;
  }

  /// (B2), times a weight.
  CW_DEVICE float feature(int slot, float weight) const {
    const float own = weight * x[first_factor(slot)];
    if (slot < kChunkedK) return map.square * own * x[slot];
    if (slot < kConstantSlot) return own * x[second_factor(slot)];
    if (slot < kLinearSlots) return slot == kConstantSlot ? weight : 0.0f;
    return own;
  }

  /// An upper bound on the magnitudes of the features.
  CW_DEVICE float bound() const {
    float max_abs = 1;
    unrolled<kChunkedK>([&](int i) { max_abs = std::fmax(max_abs, std::abs(x[i])); });
    return max_abs * max_abs;
  }

  template <class T>
  CW_DEVICE void write_features(FeatureTiles<T>& tiles, int token, float weight) const {
#pragma unroll
    for (int c = 0; c < kUsedSlots / 8; ++c) {
      float eight[8];
#pragma unroll
      for (int i = 0; i < 8; ++i) eight[i] = feature(8 * c + i, weight);
      piece(tiles[c / 8], token, c % 8) = make_piece<T>(eight);
    }
  }

  /// The chain rule through the features. Where T needs units, each slot of D has one. (B13)
  template <class T>
  CW_DEVICE Chained chain(const FeatureTiles<T>& D, const Vector (&units)[kFeatureTiles],
                          int token) const {
    Chained sums;
#pragma unroll
    for (int c = 0; c < kUsedSlots / 8; ++c) {
      float eight[8];
      read_piece<T>(piece(D[c / 8], token, c % 8), eight);
#pragma unroll
      for (int e = 0; e < 8; ++e) {
        if constexpr (kNeedsUnits<T>) eight[e] *= units[c / 8][8 * (c % 8) + e];
        add_through(8 * c + e, eight[e], sums);
      }
    }
    // x'dx has each product twice and each linear feature once, and add_through() has the rest.
    unrolled<kChunkedK>([&](int i) { sums.dot += x[i] * sums.dx[i]; });
    sums.dot /= 2;
    return sums;
  }

 private:
  CW_DEVICE void add_through(int slot, float gradient, Chained& sums) const {
    const int i = first_factor(slot);
    const int j = second_factor(slot);
    if (slot < kChunkedK) {
      sums.dx[i] += 2 * map.square * gradient * x[i];
    } else if (slot < kConstantSlot) {
      sums.dx[i] += gradient * x[j];
      sums.dx[j] += gradient * x[i];
    } else if (slot == kConstantSlot) {
      sums.dot += 2 * gradient;
    } else if (slot == kCentreSlot) {
      sums.at_centre = gradient;
    } else if (slot >= kLinearSlots) {
      sums.dx[i] += gradient;
      sums.dot += gradient * x[i];
    }
  }
};

/// The unit of a chunk's key features. A product sums over the keys, so they all share one unit,
/// and only other chunks read that sum. Two warps call this. Each thread has its `own` key and also
/// reads one of the other warp's, so both warps find the same maximum without a barrier.
template <class T, class Weight>
CW_DEVICE float unit_of_keys(const ScaledVector& own, const SharedTile<T>& keys, int token,
                             const Weight& weight) {
  if constexpr (kNeedsUnits<T>) {
    const int other = token ^ kWarp;
    const float others = std::abs(weight(other)) * ScaledVector(keys, other, own.map).bound();
    return top_unit(max_of_lanes(std::fmax(std::abs(weight(token)) * own.bound(), others)));
  } else {
    return 1;
  }
}

/// x divided by a unit. bfloat16 has no units.
template <class T>
CW_DEVICE float in_unit(float x, float unit) {
  return kNeedsUnits<T> ? x * per(unit) : x;
}

/// Zeroes a token's slots past the tenth group. Once is enough: nothing writes there again.
template <class T>
CW_DEVICE void clear_unused_slots(FeatureTiles<T>& tiles, int token) {
#pragma unroll
  for (int c = kUsedSlots / 8; c < kSlots / 8; ++c) piece(tiles[c / 8], token, c % 8) = Piece{};
}

}  // namespace chunkwise::kernels::based::CW_RUNG
