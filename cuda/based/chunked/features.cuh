// The 153 features of a vector of 16, laid out for the tensor cores.
//
// They fill ten groups of 16 slots. The products x[i] x[(i + d) % 16] for d = 0 to 7, and half of
// those for d = 8, name each pair once, and every index is known when the loops are unrolled.
//
//     groups 0 to 7    the products at distance d
//     group 8          8 products at distance 8, the constant, and 7 zeros
//     group 9          x itself
//
// A warpgroup takes a chunk, with two threads for each token: one for each half of every group. The
// second holds x rotated by 8, so both run the same code on their slots 0 to 7.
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
inline constexpr int kLinearGroup = 9;
inline constexpr int kSlotGroups = 10;
inline constexpr int kUsedSlots = kSlotGroups * kChunkedK;

template <class T>
using FeatureTiles = SharedTile<T>[kFeatureTiles];

/// The row of a state for keys of size K that a slot holds. If it holds none, a row past the end.
CW_DEVICE int state_row(int slot, int K) {
  const int group = slot / kChunkedK;
  const int i = slot % kChunkedK;
  const int j = (i + group) % kChunkedK;
  if (slot < kConstantSlot)
    return larger(i, j) < K ? row_of_pair(smaller(i, j), larger(i, j), K) : kSlots;
  if (slot == kConstantSlot) return 0;
  return group == kLinearGroup && i < K ? 1 + i : kSlots;
}

/// The slots of a group that one thread takes.
inline constexpr int kHalf = kChunkedK / 2;

/// This thread's token, and which half.
CW_DEVICE int own_token() { return 16 * warp_in_group() + lane() % 16; }
CW_DEVICE int own_half() { return lane() / 16; }

/// The same number of the token's other thread.
CW_DEVICE float of_other_half(float x) { return shuffle_xor(x, 16); }

/// This thread's slots of a group.
CW_DEVICE auto& own_piece(auto& tiles, int group) {
  return piece(tiles[group / 4], own_token(), 2 * (group % 4) + own_half());
}

/// Whether they are the constant and the zeros.
CW_DEVICE bool holds_constant(int group) {
  return group == kConstantSlot / kChunkedK && own_half() == 1;
}

/// x divided by a unit. bfloat16 has no units.
template <class T>
CW_DEVICE float in_unit(float x, float unit) {
  return kNeedsUnits<T> ? x * per(unit) : x;
}

/// The result of the chain rule for a token's vector x. D is the gradient of its features.
struct Chained {
  float dx[kHalf];  ///< This thread's half of the gradient of x times its map's factor.
  float dot;        ///< The features' dot product with D.
  float at_centre;  ///< D's entry in kCentreSlot.
};

/// A token's vector, rotated for this thread and times its map's factor.
struct ScaledVector {
  float x[kChunkedK];
  FeatureMap map;

  template <class T>
  CW_DEVICE ScaledVector(const SharedTile<T>& tile, FeatureMap given, int token = own_token())
      : map(given) {
    unrolled<2>([&](int c) { read_piece<T>(piece(tile, token, c ^ own_half()), &x[kHalf * c]); });
    unrolled<kChunkedK>([&](int i) { x[i] *= map.factor; });
  }

  /// An upper bound on the magnitudes of the features.
  CW_DEVICE float bound() const {
    float max_abs = 1;
    unrolled<kChunkedK>([&](int i) { max_abs = std::fmax(max_abs, std::abs(x[i])); });
    return max_abs * max_abs;
  }

  /// (B2), times a weight.
  template <class T>
  CW_DEVICE void write_features(FeatureTiles<T>& tiles, float weight) const {
    unrolled<kSlotGroups>([&](int group) {
      float features[kHalf];
      unrolled<kHalf>([&](int i) {
        const float own = weight * x[i];
        features[i] =
            group == kLinearGroup ? own : (group == 0 ? map.square * own : own) * x[i + group];
        if (holds_constant(group)) features[i] = i == 0 ? weight : 0.0f;
      });
      own_piece(tiles, group) = make_piece<T>(features);
    });
  }

  /// The chain rule through the features. Where T needs units, each slot of D has one. (B13)
  template <class T>
  CW_DEVICE Chained chain(const FeatureTiles<T>& D, const Vector (&units)[kFeatureTiles]) const {
    float dx[kChunkedK] = {};
    float twice_dot = 0;
    float at_centre = 0;
    unrolled<kSlotGroups>([&](int group) {
      float d[kHalf];
      read_piece<T>(own_piece(D, group), d);
      if constexpr (kNeedsUnits<T>) {
        const int first = kChunkedK * (group % 4) + kHalf * own_half();
        unrolled<kHalf>([&](int i) { d[i] *= units[group / 4][first + i]; });
      }
      if (holds_constant(group)) {
        twice_dot += 2 * d[0];
        at_centre = d[kCentreSlot - kConstantSlot];
        unrolled<kHalf>([&](int i) { d[i] = 0; });
      }
      unrolled<kHalf>([&](int i) {
        if (group == 0) {
          dx[i] += 2 * map.square * d[i] * x[i];
        } else if (group == kLinearGroup) {
          dx[i] += d[i];
          twice_dot += d[i] * x[i];
        } else {
          dx[i] += d[i] * x[i + group];
          dx[i + group] += d[i] * x[i];
        }
      });
    });
    // x'dx has each product twice and each linear feature once.
    unrolled<kChunkedK>([&](int i) { twice_dot += x[i] * dx[i]; });
    Chained sums{
        {}, (twice_dot + of_other_half(twice_dot)) / 2, at_centre + of_other_half(at_centre)};
    unrolled<kHalf>([&](int i) { sums.dx[i] = dx[i] + of_other_half(dx[kHalf + i]); });
    return sums;
  }
};

/// The features of k, whose map has no factors. In bfloat16 they are products of the very inputs,
/// which the GPU finds and rounds two at a time: the bits of write_features(), in a third of the
/// instructions.
CW_DEVICE void write_monomials(FeatureTiles<bf16>& tiles, const SharedTile<bf16>& k) {
  constexpr std::uint32_t kMinusZeros = 0x80008000;
  constexpr std::uint32_t kOneAndZero = 0x00003f80;
  const Piece x[] = {piece(k, own_token(), own_half()), piece(k, own_token(), 1 - own_half())};
  const auto word = [&](int j) { return x[j / 4].pair[j % 4]; };
  const auto two_from = [&](int i) {
    return i % 2 == 0 ? word(i / 2) : word(i / 2) >> 16U | word(i / 2 + 1) << 16U;
  };
  unrolled<kLinearGroup>([&](int group) {
    Piece products;
    unrolled<4>([&](int j) {
      products.pair[j] = multiply_add_bf16(word(j), two_from(2 * j + group), kMinusZeros);
    });
    own_piece(tiles, group) = holds_constant(group) ? Piece{{kOneAndZero, 0, 0, 0}} : products;
  });
  own_piece(tiles, kLinearGroup) = x[0];
}

/// Writes the features of a sweep's keys, and returns their unit. Backwards each has a weight. A
/// product sums over the keys, so they all share one unit, and only other chunks read that sum.
/// Each warp reads all keys, so that they agree on it without a barrier.
template <bool kBackwards, class T>
CW_DEVICE float write_key_features(FeatureTiles<T>& tiles, const SharedTile<T>& keys,
                                   FeatureMap map, const Vector& weights) {
  const auto weight = [&](int t) { return kBackwards ? weights[t] : 1.0f; };
  float unit = 1;
  if constexpr (kNeedsUnits<T>) {
    const auto bound = [&](int t) {
      return std::abs(weight(t)) * ScaledVector(keys, map, t).bound();
    };
    unit = top_unit(max_of_lanes(std::fmax(bound(lane()), bound(kWarp + lane()))));
  }
  if constexpr (!kNeedsUnits<T> && !kBackwards) {
    write_monomials(tiles, keys);
  } else {
    ScaledVector(keys, map).write_features(tiles, in_unit<T>(weight(own_token()), unit));
  }
  return unit;
}

/// Zeroes the slots past the tenth group. Once is enough: nothing writes there again.
template <class T>
CW_DEVICE void clear_unused_slots(FeatureTiles<T>& tiles) {
  for (int group = kSlotGroups; group < kSlots / kChunkedK; ++group)
    own_piece(tiles, group) = Piece{};
}

}  // namespace chunkwise::kernels::based::CW_RUNG
