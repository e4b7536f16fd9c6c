// A scheduler gives a block its work. The blocks are resident: each draws piece after piece from
// the planner's queue, until that is empty. Every thread has a scheduler, and uses it so:
//
//     Scheduler scheduler(list, shared);
//     if (!scheduler.start()) return;
//     do {
//       sweep(scheduler.work());
//     } while (scheduler.next());
//
// The Work itself stays in shared memory, where it takes no registers.
#pragma once

#include <algorithm>
#include <cstdint>
#include <tuple>

#include "cuda/schedule/work.cuh"
#include "cuda/tile/pipeline.cuh"
#include "cuda/tile/runtime.hpp"

namespace chunkwise::kernels {

/// The blocks of a launch, if so many fit an SM. With neither a plan nor pieces that overlap, a
/// resident block would gain nothing, so each piece has its own.
inline std::int64_t blocks_for(const WorkList& list, int blocks_per_sm, bool overlaps = false) {
  const int sweeps = list.has_twin ? 2 : 1;
  if (!list.is_planned() && !overlaps) return sweeps * list.size();
  return sweeps * std::min(list.size(), divide_up(blocks_per_sm * current_gpu().sms, sweeps));
}

/// All threads of the block end one piece before any starts the next.
class SerialScheduler {
 public:
  static constexpr bool kOverlaps = false;

  struct Shared {
    Work work;
    Barrier roles;  ///< Where the roles of a warp-specialized block meet.
  };

  CW_DEVICE SerialScheduler(const WorkList& list, Shared& shared)
      : list_(list), work_(shared.work) {}

  /// Whether there is any work. It synchronizes the block.
  CW_DEVICE bool start() {
    if (thread_index() == 0) receive();
    sync_block();
    return work_.segment.exists();
  }

  /// The same for the next piece.
  CW_DEVICE bool next() {
    return next</*kHasThreadZero=*/true>([] { sync_block(); });
  }

  /// For one role of a block. sync() must wait for all roles. One that does not have thread 0 needs
  /// no registers for drawing.
  template <bool kHasThreadZero>
  CW_DEVICE bool next(const auto& sync) {
    if (!list_.is_planned()) return false;
    sync_warp();
    sync();  // The piece is finished.
    if (kHasThreadZero && thread_index() == 0) {
      list_.pass_baton(work_);
      receive();
    }
    sync_warp();
    sync();
    return work_.segment.exists();
  }

  /// A sync() for which the warpgroups may be at different places in the code. One thread must have
  /// initialized `roles` for all of the block's.
  CW_DEVICE static void meet(Shared& shared) {
    arrive_and_wait(shared.roles);
    sync_group();  // Without it, ptxas takes the warps to have diverged, which costs 5%.
  }

  CW_DEVICE const Work& work() const { return work_; }
  CW_DEVICE static int first_item() { return 0; }

 private:
  CW_DEVICE void receive() {
    work_ = list_.draw(/*turn=*/0);  // Without a plan it has no other turn.
    list_.take_baton(work_);
  }

  const WorkList& list_;
  Work& work_;
};

/// Each role of a block of kThreads threads goes on in its own time, so the producer loads for the
/// next piece while the others still finish this one. One thread of the last warpgroup draws, and
/// hands each piece to all threads through a pipeline.
template <int kThreads>
class OverlappingScheduler {
 public:
  static constexpr bool kOverlaps = true;
  static constexpr int kPiecesAtOnce = 4;

  struct Shared {
    Work works[kPiecesAtOnce];
    BarrierPipeline<kPiecesAtOnce> pipeline;
  };

  CW_DEVICE OverlappingScheduler(const WorkList& list, Shared& shared)
      : list_(list), shared_(shared) {}

  CW_DEVICE bool start() {
    if (thread_index() == kDrawer) {
      shared_.pipeline.init(1, kThreads);
      draw();
      shared_.pipeline.wait_full(0);  // It is full, but no phase may pass with nobody waiting.
    }
    sync_block();
    return work().segment.exists();
  }

  /// A role that does not have the last warpgroup may say so.
  template <bool kHasDrawer = true>
  CW_DEVICE bool next() {
    first_item_ += work().segment.chunks();
    if (!list_.is_planned() && list_.size() == block_count()) return false;
    sync_warp();  // Idle lanes must not spin on the barrier while another lane still works.
    shared_.pipeline.release(received_++);
    if (kHasDrawer && thread_index() == kDrawer) draw();
    sync_warp();
    shared_.pipeline.wait_full(received_);
    return work().segment.exists();
  }

  CW_DEVICE const Work& work() const { return shared_.works[shared_.pipeline.slot(received_)]; }

  /// The chunks that the block has done before. Its pipelines' items count on from there.
  CW_DEVICE int first_item() const { return first_item_; }

 private:
  static constexpr int kDrawer = kThreads - kGroup;

  CW_DEVICE void draw() {
    shared_.pipeline.wait_free(received_);
    shared_.works[shared_.pipeline.slot(received_)] = list_.draw(received_);
    shared_.pipeline.fill(received_);
  }

  const WorkList& list_;
  Shared& shared_;
  int received_ = 0;  ///< Pieces before the present one.
  int first_item_ = 0;
};

}  // namespace chunkwise::kernels
