// The skeleton of both sweeps on Hopper, if their chunks have been prepared. One warpgroup carries
// the state. Every instruction that it issues delays the next chunk, so a producer makes all
// copies.
#pragma once

#include "cuda/channels/chunked/group.cuh"
#include "cuda/sweep/hopper/block.cuh"

namespace chunkwise::kernels::channels::hopper {

/// `Worker` is as in chunked/rounds.cuh.
template <class Worker>
struct Fed : BlockAtWork<ChannelSweep, typename Worker::Memory> {
  using Base = BlockAtWork<ChannelSweep, typename Worker::Memory>;
  using Base::first_item, Base::item, Base::memory, Base::steps, Base::sweep, Base::work;

  struct Carrier : Role<1, 248> {};
  struct Producer : Role<1, 120> {};
  using Roles = RoleList<Carrier, Producer>;

  CW_DEVICE static void set_up(const ChannelSweep& /*sweep*/, Base::Memory& memory) {
    constexpr int kProducers = 1 + PreparedChunks::kFactors * kWarp;
    if (thread_index() == 0) memory.pipeline.init(kProducers, /*consumers=*/kGroup);
    memory.clear_factors();
  }

  CW_DEVICE Worker make_worker() const { return {{sweep, work, memory, {}, /*index=*/0}}; }

  CW_DEVICE void play(Carrier /*role*/, int /*index*/) const {
    Worker worker = make_worker();
    sweep_between_stops(worker, *this);
  }

  CW_DEVICE void rounds(Worker& worker, int begin) const {
    for (int step = begin; step < worker.end; ++step) {
      memory.pipeline.wait_full(item(step));
      worker.receive_columns(memory.pipeline.slot(item(step)));
      worker.carry(memory.pipeline.slot(item(step)), sweep.chunk(work, step));
      fence_async();
      memory.pipeline.release(item(step));  // The producer may now store the output and the trace.
    }
  }

  CW_DEVICE void play(Producer /*role*/, int /*index*/) const {
    if (warp_role() > 0) return load_factors();
    if (elect_one()) producer_loop(memory.pipeline, steps(), *this, first_item);
  }

  /// TMA cannot unpack a Triangle, so the other three warps load one each. It waits in their
  /// registers for the slot, since a load that starts only then would delay the carrier.
  CW_DEVICE void load_factors() const {
    for (int step = 0; step < steps(); ++step) {
      make_worker().load_prepared_factors(memory.slots[memory.pipeline.slot(item(step))],
                                          sweep.chunk(work, step),
                                          [&] { memory.pipeline.wait_free(item(step)); });
      fence_async();
      memory.pipeline.fill(item(step));
    }
  }

  CW_DEVICE void load_stage(int step) const {
    const Worker worker = make_worker();
    const int i = memory.pipeline.slot(item(step));
    const ChunkAt chunk = sweep.chunk(work, step);
    Barrier& full = memory.pipeline.full_barrier(item(step));
    worker.load_prepared(memory.slots[i], chunk, full);
    wait_for_stores();  // The slot's last results have left.
    worker.load_slots_columns(i, chunk.rows, full);
    memory.pipeline.fill(item(step));
    if (step + 1 < steps()) worker.prefetch_prepared(sweep.chunk(work, step + 1));
  }

  CW_DEVICE void drain_stage(int step) const {
    const Worker worker = make_worker();
    const int i = memory.pipeline.slot(item(step));
    const ChunkAt chunk = sweep.chunk(work, step);
    if (sweep.writes_out) worker.store_output(i, chunk);
    worker.trace(i, chunk).store_all();
  }
};

}  // namespace chunkwise::kernels::channels::hopper
