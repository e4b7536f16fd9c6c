// The twin of cuda/tile/ptx/numbers.cuh.
#pragma once

#include <array>
#include <bit>
#include <cmath>
#include <cstdint>
#include <type_traits>

#include "core/convert.hpp"
#include "cuda/tile/types.hpp"

namespace chunkwise::tile {

template <class T>
std::uint32_t pack(float first, float second) {
  constexpr auto kRound = std::is_same_v<T, bf16> ? core::to_bfloat16 : core::to_float16;
  return kRound(first) | std::uint32_t{kRound(second)} << 16;
}

/// Every product unpacks all its factors, so float16's values are looked up.
extern const std::array<float, 1 << 16> kFloat16Values;

template <class T>
Pair unpack(std::uint32_t word) {
  if constexpr (std::is_same_v<T, bf16>) {
    return {std::bit_cast<float>(word << 16), std::bit_cast<float>(word & 0xffff0000)};
  } else {
    return {kFloat16Values[word & 0xffff], kFloat16Values[word >> 16]};
  }
}

inline std::uint32_t multiply_add_bf16(std::uint32_t a, std::uint32_t b, std::uint32_t c) {
  const auto half = [&](int shift) -> std::uint32_t {
    const auto value = [shift](std::uint32_t word) {
      return core::from_bfloat16(word >> shift & 0xffff);
    };
    return core::to_bfloat16(value(a) * value(b) + value(c));
  };
  return half(0) | half(16) << 16;
}

inline float float_from_bits(std::uint32_t bits) { return std::bit_cast<float>(bits); }
inline std::uint32_t bits_of(float x) { return std::bit_cast<std::uint32_t>(x); }

inline Pair unpack_for_tf32(std::uint32_t word) {
  constexpr std::uint32_t kHalf = 1U << 12U;
  return {float_from_bits(word << 16U | kHalf), float_from_bits((word & 0xffff0000U) | kHalf)};
}

inline void multiply_if(bool is_wanted, Pair& x, Pair factors) {
  if (is_wanted) x = {x.first * factors.first, x.second * factors.second};
}

inline float fast_exp2(float x) { return x < -126 ? 0.0f : std::exp2(x); }
inline float fast_log2(float x) { return std::log2(x); }
inline float fast_reciprocal(float x) { return 1 / x; }
inline float fast_rsqrt(float x) { return 1 / std::sqrt(x); }

}  // namespace chunkwise::tile
