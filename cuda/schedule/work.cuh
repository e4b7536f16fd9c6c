// The work of a chunked kernel, in pieces. One piece is a sweep through one segment, for one head
// and one slice of that head's state.
#pragma once

#include <cstdint>

#include "cuda/schedule/split.cuh"

namespace chunkwise::kernels {

struct Work {
  Segment segment;
  int head;  ///< The value head.
  int key_head;
  int slice;
};

/// Numbers the pieces of a launch. The host does not know the offsets of packed sequences, so some
/// numbers stand for a segment that does not exist.
struct WorkList {
  Split split;
  int heads;                    ///< Value heads.
  int heads_per_key;            ///< How many of them share a key head.
  int slices;                   ///< Pieces for each segment and head.
  bool summarize = false;       ///< Only summarize the segments of cut sequences: see split.cuh.
  unsigned* counter = nullptr;  ///< The work counter, for a PersistentScheduler.

  constexpr std::int64_t size() const {
    return (split.slots + (summarize ? 0 : split.sequences.count)) * heads * slices;
  }

  /// Pieces that read the same q and k are neighbours, so that they share them in the L2 cache.
  CW_DEVICE Work at(int index) const {
    const int head = index / slices % heads;
    return {split.segment(index / slices / heads), head, head / heads_per_key, index % slices};
  }
};

}  // namespace chunkwise::kernels
