// The units in which the kernels work.
//
// A query or key is rounded again each time that it is carried, and bfloat16 has too few bits for
// that. So all of it happens in float16, whatever the inputs' type. To fit that range, q, k and
// do v' are each divided by a power of two, one for each sequence and key head.
#pragma once

#include <cmath>

#include "cuda/path/gate.cuh"

namespace chunkwise::kernels::path::CW_RUNG {

/// The largest magnitudes in a sequence, for one key head and its query heads.
struct Peaks {
  float q, k, v, d_o;
};

/// Probabilities are small, so the backward pass multiplies them by 2^this before it rounds them
/// and their gradients. No gradient of a logit exceeds 2 V = 256 units, so none can overflow.
inline constexpr int kBoostBits = 7;
inline constexpr float kBoost = 1 << kBoostBits;

struct Scales {
  float q, k;      ///< What the kernels see is the input over this. q's has the sign of the scale.
  float incoming;  ///< Likewise for do v'.
  float scale;

  /// The forward pass leaves ordinary inputs as they are. Then a later token cannot change even the
  /// last bit of an earlier output.
  CW_DEVICE static Scales of(const Peaks& peaks, float scale, bool backward) {
    const auto unit = [&](float peak) {
      const int exponent = larger(-60, smaller(60, std::ilogb(peak)));
      const bool ordinary = !backward && -3 <= exponent && exponent < 4;
      return ordinary ? 1.0f : float_from_bits((128 + exponent) << 23);
    };
    return {std::copysign(unit(peaks.q), scale), unit(peaks.k), unit(peaks.v) * unit(peaks.d_o),
            scale};
  }

  /// From a product of a query and a key to a logit to base 2. It is never negative.
  CW_DEVICE float logit() const { return scale * q * k * kToBaseTwo; }

  /// From the kernels' gradients to the caller's.
  CW_DEVICE float dg() const { return scale * incoming; }
  CW_DEVICE float dq() const { return dg() * k; }
  CW_DEVICE float dk() const { return dg() * q; }
  CW_DEVICE float dw() const { return dg() * (q * k); }
};

}  // namespace chunkwise::kernels::path::CW_RUNG
