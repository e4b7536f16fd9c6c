// The gradients of a tile's steps, as sums over all the rows that cross them. The letters are those
// of finish.cu. (P21), (P22)
//
// Rows may differ in size by any factor. In bfloat16 each is simply multiplied by its weight. In
// float16 the weights are divided by the largest so far, which is then the unit of the sums.
#pragma once

#include <cmath>

#include "cuda/path/chunked/rows.cuh"
#include "cuda/tile/range.cuh"

namespace chunkwise::kernels::path::CW_RUNG {

template <class T, int kWidth>
struct StepSums {
  /// 64 rows. x and f are in each row's own unit, and a and h have its weight.
  struct Rows {
    const SharedTile<T> (&x)[kWidth];
    const SharedTile<T> (&a)[kWidth];
    const SharedTile<T>& f;
    const SharedTile<T>& h;
  };

  WarpMaxAbs& warp_max_abs;
  float unit = kNeedsUnits<T> ? kSmallestUnit : 1;
  Accumulator Z{};
  Accumulator dW[kWidth]{};  ///< Until finish(), without its factor beta and the terms of L.

  /// Grows the sums' unit to fit rows of these weights, and returns the weights in that unit.
  CW_DEVICE Pair fit_unit(Pair weights) {
    if constexpr (!kNeedsUnits<T>) return weights;
    const Pair sizes{std::abs(weights.first), std::abs(weights.second)};
    change_unit(std::fmax(unit, unit_of(group_max_abs(sizes, warp_max_abs))));
    return per(unit) * weights;
  }

  /// Z += later' earlier, and dW += h' x + f' a, once every warp has stored its rows.
  CW_DEVICE void add(const Rows& rows, const SharedTile<T>& later, const SharedTile<T>& earlier) {
    publish();
    multiply_add(Z, transposed(later), earlier);
    multiply_add(dW, transposed(rows.h), rows.x);
    multiply_add(dW, transposed(rows.f), rows.a);
    wait_for(Z, dW);
  }

  /// Completes dW. M goes through `scratch`.
  CW_DEVICE void finish(const Vector& beta, const SharedTile<T> (&W)[kWidth],
                        SharedTile<T>& scratch) {
    Z = strict_lower(beta * Z * beta);
    if constexpr (kNeedsUnits<T>) {
      change_unit(unit * std::fmax(top_unit(group_max_abs(own_max_abs(Z), warp_max_abs)), 1.0f));
    }
    store(scratch, narrow<T>(Z));
    publish();
    unrolled<kWidth>([&](int c) { dW[c] = beta * dW[c]; });
    multiply_add(dW, scratch, W);
    multiply_add(dW, transposed(scratch), W);
    wait_for(dW);
  }

  CW_DEVICE void change_unit(float next) {
    const float ratio = unit * per(next);
    Z = ratio * Z;
    unrolled<kWidth>([&](int c) { dW[c] = ratio * dW[c]; });
    unit = next;
  }
};

}  // namespace chunkwise::kernels::path::CW_RUNG
