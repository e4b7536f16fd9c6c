// Conversions between float32 and the 16-bit types, and the fast special functions.
#pragma once

#include <cstdint>
#include <type_traits>

#include "cuda/tile/ptx/threads.cuh"

// NOLINTBEGIN(bugprone-branch-clone): it cannot read assembly.
namespace chunkwise::tile {

/// Rounds two numbers to the nearest T. The first takes the low half of the word.
template <class T>
CW_DEVICE std::uint32_t pack(float first, float second) {
  std::uint32_t word = 0;
  if constexpr (std::is_same_v<T, bf16>) {
    asm("cvt.rn.bf16x2.f32 %0, %2, %1;" : "=r"(word) : "f"(first), "f"(second));
  } else {
    asm("cvt.rn.f16x2.f32 %0, %2, %1;" : "=r"(word) : "f"(first), "f"(second));
  }
  return word;
}

/// The two numbers in a word, exactly.
template <class T>
CW_DEVICE Pair unpack(std::uint32_t word) {
  if constexpr (std::is_same_v<T, bf16>) {
    return {__uint_as_float(word << 16), __uint_as_float(word & 0xffff0000U)};
  } else {
    Pair pair{};
    asm("{ .reg .f16 a, b; mov.b32 {a, b}, %2; cvt.f32.f16 %0, a; cvt.f32.f16 %1, b; }"
        : "=f"(pair.first), "=f"(pair.second)
        : "r"(word));
    return pair;
  }
}

/// a b + c for each half of three words of bf16, rounded once.
CW_DEVICE std::uint32_t multiply_add_bf16(std::uint32_t a, std::uint32_t b, std::uint32_t c) {
  std::uint32_t word = 0;
  asm("fma.rn.bf16x2 %0, %1, %2, %3;" : "=r"(word) : "r"(a), "r"(b), "r"(c));
  return word;
}

CW_DEVICE float float_from_bits(std::uint32_t bits) { return __uint_as_float(bits); }
CW_DEVICE std::uint32_t bits_of(float x) { return __float_as_uint(x); }

/// unpack<bf16>(), plus half of TF32's last place. The tensor cores cut TF32 off, and with that
/// half they round to the nearest.
CW_DEVICE Pair unpack_for_tf32(std::uint32_t word) {
  constexpr std::uint32_t kHalf = 1U << 12;
  return {float_from_bits(__byte_perm(word, kHalf, 0x1054)),
          float_from_bits(__byte_perm(word, kHalf, 0x3254))};
}

/// In place. Written in C++, it costs a copy of each number too.
CW_DEVICE void multiply_if(bool is_wanted, Pair& x, Pair factors) {
  asm("{ .reg .pred p; setp.ne.b32 p, %4, 0; @p mul.f32 %0, %0, %2; @p mul.f32 %1, %1, %3; }"
      : "+f"(x.first), "+f"(x.second)
      : "f"(factors.first), "f"(factors.second), "r"(int{is_wanted}));
}

/// 2^x to about 22 bits, in one instruction. It is 0 below x = -126.
CW_DEVICE float fast_exp2(float x) {
  float power = 0;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(power) : "f"(x));
  return power;
}

/// log2(x) in one instruction. Near x = 1 its error is about 2^-22, however small the result.
CW_DEVICE float fast_log2(float x) {
  float logarithm = 0;
  asm("lg2.approx.ftz.f32 %0, %1;" : "=f"(logarithm) : "f"(x));
  return logarithm;
}

/// 1 / x to about 23 bits, in one instruction.
CW_DEVICE float fast_reciprocal(float x) {
  float reciprocal = 0;
  asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(reciprocal) : "f"(x));
  return reciprocal;
}

/// 1 / sqrt(x) to about 22 bits, in one instruction.
CW_DEVICE float fast_rsqrt(float x) {
  float root = 0;
  asm("rsqrt.approx.ftz.f32 %0, %1;" : "=f"(root) : "f"(x));
  return root;
}

}  // namespace chunkwise::tile
// NOLINTEND(bugprone-branch-clone)
