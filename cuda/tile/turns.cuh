// The schedule of the portable rung: one warpgroup plays every role, and takes them in turn.
#pragma once

#include <type_traits>

#include "cuda/tile/ring.cuh"

namespace chunkwise::tile::inline CW_RUNG {

/// Given to a load in place of a barrier: the whole warpgroup shares it, and then calls land().
struct Together {};

/// Waits until all that the warpgroup has loaded or stored is in shared memory.
CW_DEVICE void land() {
  wait_for_pieces();
  sync_group();
}

/// Stands where Hopper has a Ring. A role has no one to wait for, and the kernel that calls the
/// roles puts its own barriers between them.
template <int kSlots>
struct Turns {
  CW_DEVICE static int slot(int item) { return Ring<kSlots>::slot(item); }
  CW_DEVICE static Together landing(int /*item*/) { return {}; }
  CW_DEVICE static void fill(int /*item*/) {}
  CW_DEVICE static void release(int /*item*/) {}
  CW_DEVICE static void wait_full(int /*item*/) {}
  CW_DEVICE static void wait_free(int /*item*/) {}
};

/// What passes buffers from role to role on this rung.
template <int kSlots>
using Relay = std::conditional_t<kHopper, Ring<kSlots>, Turns<kSlots>>;

/// Calls work(item) for each item, between its `copier`'s load_stage() and drain_stage(). With two
/// stages, the next item lands meanwhile.
template <int kStages, class Copier, class Work>
CW_DEVICE void take_turns(int items, const Copier& copier, const Work& work) {
  static_assert(kStages == 1 || kStages == 2);
  constexpr int kAhead = kStages - 1;
  if (kAhead > 0 && items > 0) copier.load_stage(0);
  for (int item = 0; item < items; ++item) {
    land();  // The item before has left its stage.
    if (item + kAhead < items) copier.load_stage(item + kAhead);
    if constexpr (kAhead == 0) land();
    work(item);
    sync_group();  // The results are whole.
    copier.drain_stage(item);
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
