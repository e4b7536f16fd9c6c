// The schedule of the portable rung: one warpgroup plays every role, and takes them in turn.
#pragma once

#include "cuda/tile/pipeline.cuh"

namespace chunkwise::tile::inline CW_RUNG {

/// Waits until all that the warpgroup has loaded or stored is in shared memory.
CW_DEVICE void wait_for_loads() {
  wait_for_pieces();
  sync_group();
}

/// Calls body(item) for each item, between its `producer`'s load_stage() and drain_stage(). With
/// two stages, the next item lands meanwhile.
template <int kStages, class Producer, class Body>
CW_DEVICE void serial_loop(int items, const Producer& producer, const Body& body) {
  static_assert(kStages == 1 || kStages == 2);
  constexpr int kAhead = kStages - 1;
  if (kAhead > 0 && items > 0) producer.load_stage(0);
  for (int item = 0; item < items; ++item) {
    wait_for_loads();  // The item before has left its stage.
    if (item + kAhead < items) producer.load_stage(item + kAhead);
    if constexpr (kAhead == 0) wait_for_loads();
    body(item);
    sync_group();  // The results are whole.
    producer.drain_stage(item);
  }
}

/// Reads a few numbers for each item. That takes about as long as a chunk, so the four warps read
/// for four items at once, and each keeps its numbers until their item comes.
template <class Numbers>
class ReadAhead {
 public:
  /// One warp calls use(read(item)).
  template <class Read, class Use>
  CW_DEVICE void at(int item, int items, const Read& read, const Use& use) {
    if (item % 4 == 0 && item + warp_in_group() < items) own_ = read(item + warp_in_group());
    if (item % 4 == warp_in_group()) use(own_);
  }

 private:
  Numbers own_{};
};

/// What a kernel on this schedule declares. Two blocks can each have 255 registers a thread.
struct InTurn {
  static constexpr int kThreads = kGroup;
  static constexpr int kBlocksPerSm = 2;
};

}  // namespace chunkwise::tile::inline CW_RUNG
