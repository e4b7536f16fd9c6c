// A carrier's part of the state, and the sums of the features that went into it.
#pragma once

#include "cuda/based/chunked/features.cuh"
#include "cuda/tile/products.cuh"
#include "cuda/tile/range.cuh"
#include "cuda/tile/sums.cuh"

namespace chunkwise::kernels::based::CW_RUNG {

/// A number for each of a thread's rows, in tiles that have a row for each feature.
using PerFeature = Pair[kFeatureTiles];

/// Each feature's sum over a chunk's keys: the chunk's share of the state's extra column. Unlike
/// the moments, it sums the same rounded features as the other columns do. So if all values are c,
/// those columns are c times this one, to float32's precision.
class FeatureSums {
 public:
  /// For the features in tile p. The constant feature serves as a column of ones.
  template <class T>
  CW_DEVICE void start(const FeatureTiles<T>& features, int p) {
    multiply(products_, transposed(features[p]), features[kConstantSlot / kTile]);
  }

  /// Waits with wait_for<kRunning>(), and returns the sums of this thread's rows, times `unit`.
  template <int kRunning = 0>
  CW_DEVICE Pair finish(float unit) {
    constexpr int kElement = kConstantSlot % kTile / 8 * 4;  // In the first of a row's four lanes.
    const int first_lane = lane() / 4 * 4;
    wait_for<kRunning>(products_);
    return unit * Pair{shuffle(products_.x[kElement], first_lane),
                       shuffle(products_.x[kElement + 2], first_lane)};
  }

 private:
  Accumulator products_;
};

/// 64 columns of the state, in float32.
struct Carried {
  Accumulator tiles[kFeatureTiles] = {};
  float unit = 1;     ///< Of `tiles`. It is that of the features that were last added.
  PerFeature sums{};  ///< The extra column from FeatureSums, in a sweep that has them.

  /// Rescales the tiles, exactly. Most chunks have the unit of the one before, and skip it.
  CW_DEVICE void change_unit(float next) {
    if (next == unit) return;
    const float factor = unit * per(next);
    unrolled<kFeatureTiles>([&](int p) { tiles[p] = factor * tiles[p]; });
    unit = next;
  }
};

}  // namespace chunkwise::kernels::based::CW_RUNG
