// A carrier's part of the state, and the sums of the features that went into it.
#pragma once

#include <cstdint>

#include "cuda/based/chunked/features.cuh"
#include "cuda/tile/range.cuh"
#include "cuda/tile/sums.cuh"

namespace chunkwise::kernels::based::CW_RUNG {

/// A number for each of a thread's rows, in tiles that have a row for each feature.
using PerFeature = Pair[kFeatureTiles];

/// Each feature's sum over a chunk's keys, in shared memory. That is the chunk's share of the
/// state's extra column, but unlike the moments, of the very same rounded features as the other
/// columns. So where all values are c, those columns are c times this, to float32's precision.
class FeatureSums {
 public:
  /// Warps 0 and 1 call this, once each has written the features of its 32 keys. The tensor cores
  /// multiply them by a column of ones.
  template <class T>
  CW_DEVICE void write(const FeatureTiles<T>& features) {
    const int warp = warp_in_group();
    const std::uint32_t ones[] = {pack<T>(1, 1), pack<T>(1, 1)};
    float sums[kGroups][4] = {};
    sync_warp();  // The features are whole.
    unrolled<2 * kGroups>([&](int block) {
      const int group = block % kGroups;
      std::uint32_t pairs[4];
      load_block<true>(pairs, features[group / 4], group % 4, 2 * warp + block / kGroups);
      warp_multiply_add<T>(sums[group], pairs, ones);
    });
    if (lane() % 4 != 0) return;
    unrolled<kGroups>([&](int g) { of_warp_[warp][g][lane() / 4] = {sums[g][0], sums[g][2]}; });
  }

  /// For this thread's rows of tile p.
  CW_DEVICE Pair own(int p) const {
    const int group = 4 * p + warp_in_group();
    if (group >= kGroups) return {};
    return of_warp_[0][group][lane() / 4] + of_warp_[1][group][lane() / 4];
  }

 private:
  static constexpr int kGroups = kUsedSlots / kChunkedK;

  Pair of_warp_[2][kGroups][8];
};

/// 64 columns of the state, in float32.
struct Carried {
  Accumulator tiles[kFeatureTiles] = {};
  float unit = 1;     ///< Of `tiles`. It is that of the features that were last added.
  PerFeature sums{};  ///< The extra column from FeatureSums, in a sweep that has them.

  /// Exact, and seldom any work: most chunks have the unit of the one before.
  CW_DEVICE void change_unit(float next) {
    if (next == unit) return;
    const float factor = unit * per(next);
    unrolled<kFeatureTiles>([&](int p) { tiles[p] = factor * tiles[p]; });
    unit = next;
  }
};

}  // namespace chunkwise::kernels::based::CW_RUNG
