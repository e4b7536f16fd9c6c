// A scheduler gives a block its work. Every thread of the block has one, and uses it so:
//
//     Scheduler scheduler(list, shared);
//     if (!scheduler.start()) return;
//     do {
//       sweep(scheduler.work(), scheduler.first_item());
//     } while (scheduler.next());
//
// The Work itself stays in shared memory, where it takes no registers.
#pragma once

#include <algorithm>
#include <concepts>
#include <cstdint>

#include "cuda/schedule/work.cuh"
#include "cuda/tile/pipeline.cuh"
#include "cuda/tile/runtime.hpp"

namespace chunkwise::kernels {

template <class S>
concept Scheduler = requires(S scheduler, const WorkList& list, S::Shared& shared, void* stream) {
  // On the host: readies a launch, and returns its number of blocks.
  { S::prepare(list, /*blocks_per_sm=*/1, stream) } -> std::same_as<std::int64_t>;
  S(list, shared);
  // Whether there is any work. It synchronizes the block.
  { scheduler.start() } -> std::same_as<bool>;
  // Moves on, and says whether there is more. Each role of a block may do so in its own time.
  { scheduler.next() } -> std::same_as<bool>;
  { scheduler.work() } -> std::same_as<const Work&>;
  // The chunks that the block has done before. Its pipelines' items count on from there.
  { scheduler.first_item() } -> std::same_as<int>;
};

/// A block for each piece of work. The hardware starts each block when an SM has room for it.
class SingleWorkScheduler {
 public:
  using Shared = Work;

  static std::int64_t prepare(const WorkList& list, int /*blocks_per_sm*/, void* /*stream*/) {
    return list.size();
  }

  CW_DEVICE SingleWorkScheduler(const WorkList& list, Shared& shared)
      : list_(list), work_(shared) {}

  CW_DEVICE bool start() {
    if (thread_index() == 0) work_ = list_.at(block_index());
    sync_block();
    return work_.segment.exists();
  }

  CW_DEVICE static bool next() { return false; }
  CW_DEVICE const Work& work() const { return work_; }
  CW_DEVICE static int first_item() { return 0; }

 private:
  const WorkList& list_;
  Work& work_;
};

/// Persistent blocks of kThreads threads, which draw piece after piece from the list's work
/// counter. One thread of the last warpgroup draws, and hands each piece to all threads through a
/// pipeline. So the producer can load for the next piece while other roles still finish this one.
template <int kThreads>
class PersistentScheduler {
 public:
  struct Shared {
    Work works[2];
    BarrierPipeline<2> pipeline;
  };

  static std::int64_t prepare(const WorkList& list, int blocks_per_sm, void* stream) {
    const std::int64_t resident_blocks = std::int64_t{blocks_per_sm} * current_gpu().sms;
    if (list.size() > resident_blocks) fill_with_zeros(list.counter, sizeof *list.counter, stream);
    return std::min(list.size(), resident_blocks);
  }

  CW_DEVICE PersistentScheduler(const WorkList& list, Shared& shared)
      : list_(list), shared_(shared) {}

  CW_DEVICE bool start() {
    if (thread_index() == 0) shared_.pipeline.init(1, kThreads);
    sync_block();
    return receive();
  }

  CW_DEVICE bool next() {
    first_item_ += work().segment.chunks();
    shared_.pipeline.release(received_++);
    return receive();
  }

  CW_DEVICE const Work& work() const { return shared_.works[shared_.pipeline.slot(received_)]; }
  CW_DEVICE int first_item() const { return first_item_; }

 private:
  CW_DEVICE bool receive() {
    sync_warp();  // Idle lanes must not spin on the barrier while another lane still works.
    if (thread_index() == kThreads - kGroup) {
      shared_.pipeline.wait_free(received_);
      shared_.works[shared_.pipeline.slot(received_)] = draw();
      shared_.pipeline.fill(received_);
    }
    sync_warp();
    shared_.pipeline.wait_full(received_);
    return work().segment.exists();
  }

  /// The next piece that exists, or else one that does not. A block's first piece has its own
  /// number, so the counter deals out only those after the blocks'.
  CW_DEVICE Work draw() const {
    const auto from_counter = [&]() -> std::int64_t {
      if (list_.size() <= block_count()) return list_.size();
      return std::int64_t{block_count()} + fetch_and_increment(list_.counter);
    };
    for (std::int64_t index = received_ == 0 ? block_index() : from_counter(); index < list_.size();
         index = from_counter()) {
      const Work drawn = list_.at(static_cast<int>(index));
      if (drawn.segment.exists()) return drawn;
    }
    return {};
  }

  const WorkList& list_;
  Shared& shared_;
  int received_ = 0;  ///< Pieces before the present one.
  int first_item_ = 0;
};

}  // namespace chunkwise::kernels
