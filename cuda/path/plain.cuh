// What the kernels of PaTH's float32 rung share: vectors that one thread works on alone, and an
// online softmax.
#pragma once

#include <cmath>

#include "cuda/path/call.cuh"

namespace chunkwise::kernels::path {

/// A vector in shared memory. Its odd size puts those of neighbouring threads in different banks.
using Line = float[kLargest + 1];

CW_DEVICE float dot(const Line& a, const Line& b, int width) {
  float sum = 0;
  for (int c = 0; c < width; ++c) sum += a[c] * b[c];
  return sum;
}

/// x = keep x + factor y.
CW_DEVICE void blend(Line& x, float keep, float factor, const Line& y, int width) {
  for (int c = 0; c < width; ++c) x[c] = keep * x[c] + factor * y[c];
}

/// The sum of 2^logit so far, relative to the largest term. (P3)
struct OnlineSoftmax {
  float row_max = -INFINITY;
  float sum = 0;

  /// Returns the factor by which the earlier terms shrink, and the new term.
  CW_DEVICE Pair add(float logit) {
    const float higher = std::fmax(row_max, logit);
    if (higher == -INFINITY && logit == higher) return {1, 0};
    const Pair factors{std::exp2(row_max - higher), std::exp2(logit - higher)};
    row_max = higher;
    sum = factors.first * sum + factors.second;
    return factors;
  }

  CW_DEVICE float probability(float logit) const { return std::exp2(logit - row_max) / sum; }
};

}  // namespace chunkwise::kernels::path
