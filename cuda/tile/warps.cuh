// A thread's place in its block, and sums across the lanes of a warp.
#pragma once

#include <cmath>

#include "cuda/tile/ptx.cuh"

namespace chunkwise::tile {

CW_DEVICE int lane() { return static_cast<int>(static_cast<unsigned>(thread_index()) % kWarp); }

/// Which of its warpgroup's four warps this is.
CW_DEVICE int warp_in_group() {
  return static_cast<int>(static_cast<unsigned>(thread_index()) % kGroup / kWarp);
}

/// Which warpgroup of the block this is. The shuffle proves to the compiler that all lanes agree,
/// so that the addresses of the group's tiles stay in the warp's uniform registers.
CW_DEVICE int group_index() { return shuffle(thread_index() / kGroup, 0); }

/// warp_in_group(), likewise known to be the same in all lanes. For choosing a warp's role.
CW_DEVICE int warp_role() { return shuffle(warp_in_group(), 0); }

/// A hardware barrier for sync_threads() that nothing here uses: a kernel may have it for itself.
inline constexpr int kSpareBarrier = 14;

/// Waits for the other warps of this warpgroup.
CW_DEVICE void sync_group() { sync_threads(1 + thread_index() / kGroup, kGroup); }

/// Waits for all warps of the block's first kGroups warpgroups.
template <int kGroups>
CW_DEVICE void sync_first_groups() {
  constexpr int kUnusedByAnyGroup = 15;
  sync_threads(kUnusedByAnyGroup, kGroups * kGroup);
}

/// Gives each thread of this warpgroup kCount registers, in place of its even share of the SM's.
template <class Kernel, int kCount>
CW_DEVICE void set_registers() {
  constexpr int kEvenShare = 64 * 1024 / (Kernel::kThreads * Kernel::kBlocksPerSm) / 8 * 8;
  if constexpr (kCount > kEvenShare) {
    grow_registers<kCount>();
  } else {
    shrink_registers<kCount>();
  }
}

/// Sums over the kLanes lanes, kStride apart, that this one is among. Each gets the same bits.
template <int kLanes = kWarp, int kStride = 1>
CW_DEVICE float sum_lanes(float value) {
#pragma unroll
  for (int mask = kStride; mask < kLanes * kStride; mask *= 2) value += shuffle_xor(value, mask);
  return value;
}

/// The largest value in the kLanes neighbouring lanes that this one is among.
template <int kLanes = kWarp>
CW_DEVICE float max_of_lanes(float value) {
#pragma unroll
  for (int mask = 1; mask < kLanes; mask *= 2) value = std::fmax(value, shuffle_xor(value, mask));
  return value;
}

/// The sum over the lanes before this one.
CW_DEVICE float sum_of_earlier_lanes(float value) {
#pragma unroll
  for (int distance = 1; distance < kWarp; distance *= 2) {
    const float earlier = shuffle(value, lane() - distance);
    if (lane() >= distance) value += earlier;
  }
  const float before = shuffle(value, lane() - 1);
  return lane() > 0 ? before : 0.0f;
}

/// The sum over the lanes after this one.
CW_DEVICE float sum_of_later_lanes(float value) {
  const int mirror = kWarp - 1 - lane();
  return shuffle(sum_of_earlier_lanes(shuffle(value, mirror)), mirror);
}

}  // namespace chunkwise::tile
