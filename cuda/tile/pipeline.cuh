// A pipeline hands a few buffers, its stages, from producers to consumers and back. Items 0, 1, 2
// ... use the stages in turn, so the producers can work ahead of the consumers.
#pragma once

#include <type_traits>

#include "cuda/tile/warps.cuh"

namespace chunkwise::tile {

/// Two mbarriers for each stage: one says that it is full, and one that it is empty. Every
/// producing thread calls fill() once for each item, and every consuming thread calls release().
template <int kSlots>
class BarrierPipeline {
 public:
  /// One thread calls this with the two numbers of threads, and then the block synchronizes.
  CW_DEVICE void init(int producers, int consumers) {
    for (int i = 0; i < kSlots; ++i) {
      init_barrier(full_[i], producers);
      init_barrier(empty_[i], consumers);
    }
    fence_async();
  }

  /// One thread calls this, when no other uses the pipeline, before init() may be called again.
  CW_DEVICE void invalidate() {
    for (int i = 0; i < kSlots; ++i) {
      invalidate_barrier(full_[i]);
      invalidate_barrier(empty_[i]);
    }
  }

  /// The stage that an item uses.
  CW_DEVICE static int slot(int item) {
    return static_cast<int>(static_cast<unsigned>(item) % kSlots);
  }

  /// Give this barrier to an item's loads. The item is then not full until they have completed.
  CW_DEVICE Barrier& full_barrier(int item) { return full_[slot(item)]; }

  CW_DEVICE void fill(int item) { arrive(full_[slot(item)]); }
  CW_DEVICE void release(int item) { arrive(empty_[slot(item)]); }

  CW_DEVICE void wait_full(int item) { wait_phase(full_[slot(item)], phase(item)); }
  CW_DEVICE void wait_released(int item) { wait_phase(empty_[slot(item)], phase(item)); }

  /// Waits until the previous item in this one's stage, if there was one, has been released.
  CW_DEVICE void wait_free(int item) {
    if (item >= kSlots) wait_released(item - kSlots);
  }

 private:
  /// The parity of the barrier phase that belongs to an item.
  CW_DEVICE static int phase(int item) {
    return static_cast<int>(static_cast<unsigned>(item) / kSlots % 2);
  }

  Barrier full_[kSlots];
  Barrier empty_[kSlots];
};

/// Given to a load in place of a barrier: all threads of the warpgroup share the load, and then
/// call wait_for_loads().
struct WholeGroup {};

/// Waits until all that the warpgroup has loaded or stored is in shared memory.
CW_DEVICE void wait_for_loads() {
  wait_for_pieces();
  sync_group();
}

/// The same interface for a block in which one warpgroup plays every role in turn. No role has
/// another to wait for, so nothing happens here: the kernel synchronizes between the roles.
template <int kSlots>
struct SerialPipeline {
  CW_DEVICE static int slot(int item) { return BarrierPipeline<kSlots>::slot(item); }
  CW_DEVICE static WholeGroup full_barrier(int /*item*/) { return {}; }
  CW_DEVICE static void fill(int /*item*/) {}
  CW_DEVICE static void release(int /*item*/) {}
  CW_DEVICE static void wait_full(int /*item*/) {}
  CW_DEVICE static void wait_free(int /*item*/) {}
};

inline namespace CW_RUNG {

/// The pipeline between the roles of a sweep, on this rung.
template <int kSlots>
using Pipeline = std::conditional_t<kHopper, BarrierPipeline<kSlots>, SerialPipeline<kSlots>>;

}  // namespace CW_RUNG

/// The loop of the one thread that copies a pipeline's items in and out.
/// `producer.load_stage(step)` starts the loads and fills the item. `producer.drain_stage(step)`
/// stores the results that the consumers left in the stage, and any `producer.end_drain(step)`
/// follows once the next loads have started. Step 0 is item `first_item`. On return, all stages are
/// free again.
template <int kSlots, class Producer>
CW_DEVICE void producer_loop(BarrierPipeline<kSlots>& pipeline, int steps, const Producer& producer,
                             int first_item = 0) {
  for (int step = 0; step < steps + kSlots; ++step) {
    if (step >= kSlots) {
      pipeline.wait_released(first_item + step - kSlots);
      producer.drain_stage(step - kSlots);
    }
    if (step < steps) producer.load_stage(step);
    if constexpr (requires { producer.end_drain(step); }) {
      if (step >= kSlots) producer.end_drain(step - kSlots);
    }
  }
  wait_for_stores();  // The block must not end while a store still reads its shared memory.
}

}  // namespace chunkwise::tile
