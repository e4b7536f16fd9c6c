// The skeleton of both sweeps, on both rungs. All warpgroups of a block run the same code, in
// rounds of as many chunks as there are warpgroups:
//
//     prepare    each warpgroup finds all that does not depend on the state, for one chunk
//     carry      each takes its own 64 columns of the state through all those chunks
//
// Preparing needs many registers and is mostly plain arithmetic, so every warp should help with it.
//
// If prepare.cu has prepared all chunks, a round only loads one and carries the state through it.
// The Hopper rung has another skeleton for that, in hopper/fed.cuh.
#pragma once

#include "cuda/channels/chunked/group.cuh"
#include "cuda/tile/launch.cuh"

#ifdef CW_HOPPER
#include "cuda/channels/hopper/fed.cuh"
#endif

namespace chunkwise::kernels::channels::CW_RUNG {

/// `Worker` derives from Group, and has
///
///     kHasStops             whether its states may be a pool, or have 16 bits
///     load_first(step)      as load_early(), for a warpgroup's first chunk after a stop
///     load_early(step)      starts loading a chunk into its slot, which is free
///     prepare(first)        for the round that starts with that step
///     carry(i, chunk)       for the chunk in slot i
///     leave_slot()          waits until no copy reads its slot
///
/// and for prepared chunks load_slots_columns(i, rows, barrier) and receive_columns(i).
template <class Worker>
struct InRounds {
  using Shared = Worker::Memory;
  static constexpr int kGroups = Worker::kGroups;
  static constexpr int kThreads = kGroups * kGroup;
  static constexpr int kBlocksPerSm = 2 / kGroups;  ///< With 255 registers a thread.
  /// Between pieces. A hardware barrier would do, but racecheck then reports the block's Work.
  static constexpr bool kMeetsAtMbarrier = kHopper && kGroups > 1;

  ChannelSweep sweep;

  CW_DEVICE void run(Shared& memory) const {
    if (kHopper && sweep.summarizes()) let_next_kernel_start();
    const int index = kGroups == 1 ? 0 : group_index();
    Producers producers{SerialProducer(memory.loaded[index][0]),
                        SerialProducer(memory.loaded[index][1])};
    Worker::kPrepared ? memory.clear_factors() : memory.slots[index].clear_scales();
    SerialScheduler scheduler(sweep, memory.schedule);
    if (kMeetsAtMbarrier && thread_index() == 0) init_barrier(memory.schedule.roles, kThreads);
    for (bool has_work = scheduler.start(); has_work; has_work = next(scheduler, memory)) {
      if constexpr (Worker::kPaged) {
        typename Worker::Tiles S{};
        Worker worker{{sweep, scheduler.work(), memory, producers, index, S}};
        sweep_between_stops(worker, *this);
      } else {
        Worker worker{{sweep, scheduler.work(), memory, producers, index}};
        sweep_between_stops(worker, *this);
      }
    }
    wait_for_stores();  // The block may now end.
    // What follows in the stream waits only for this kernel, so this one waits for the summaries.
    if (kHopper && sweep.phase == Phase::early && block_index() == 0 && thread_index() == 0) {
      wait_for_previous_kernel();
    }
  }

  CW_DEVICE static bool next(SerialScheduler& scheduler, Shared& memory) {
    if constexpr (!kMeetsAtMbarrier) return scheduler.next();
    return scheduler.next</*kHasThreadZero=*/true>([&] { SerialScheduler::meet(memory.schedule); });
  }

  CW_DEVICE void rounds(Worker& worker, int begin) const {
    if constexpr (Worker::kPrepared) {
      for (int step = begin; step < worker.end; ++step) prepared_round(worker, step);
    } else {
      if (begin + worker.index < worker.end) worker.load_first(begin + worker.index);
      for (int first = begin; first < worker.end; first += kGroups) round(worker, first);
    }
  }

  CW_DEVICE void prepared_round(Worker& worker, int step) const {
    const ChunkAt chunk = sweep.chunk(worker.work, step);
    worker.producers.early.load([&](auto&& full) {
      worker.load_prepared(worker.own_slot(), chunk, full);
      worker.load_slots_columns(0, chunk.rows, full);
      worker.load_prepared_factors(worker.own_slot(), chunk, /*wait=*/[] {});
    });
    worker.receive_columns(0);
    worker.carry(0, chunk);
  }

  CW_DEVICE void round(Worker& worker, int first) const {
    worker.prepare(first);
    fence_async();
    sync_block();  // Every slot is ready.
#pragma unroll 1   // Unrolled, KDA's forward pass is 2% slower.
    for (int i = 0; i < kGroups; ++i) {
      if (first + i >= worker.end) break;
      if (worker.has_columns()) worker.carry(i, sweep.chunk(worker.work, first + i));
      if (i == worker.index) worker.leave_slot();
      sync_block();  // Nothing still reads slot i.
      const int next = first + kGroups + i;
      if (i == worker.index && next < worker.end) worker.load_early(next);
    }
  }
};

template <template <class> class Worker>
void launch_in_rounds(const ChannelSweep& sweep, void* stream) {
  const auto with = [&]<class L>() {
    using Kernel = InRounds<Worker<L>>;
    launch(Kernel{sweep}, blocks_for(sweep, Kernel::kBlocksPerSm), stream, sweep.start());
  };
  if (!sweep.prepared.operands.data) {
    return with_layout(sweep.inputs.rule, sweep.dtype, sweep.inputs.K, with);
  }
  with_type(sweep.dtype, [&]<class T>() {
#ifdef CW_HOPPER
    launch_block<Fed<Worker<PreparedLayout<T>>>>(sweep, stream);
#else
    with.template operator()<PreparedLayout<T>>();
#endif
  });
}

}  // namespace chunkwise::kernels::channels::CW_RUNG
