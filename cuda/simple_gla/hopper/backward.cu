// The backward pass on Hopper: two workers and the producer. The producer's first warp copies the
// tiles, and each of the next two takes in a panel's g and gives out its dg.
#include "cuda/simple_gla/chunked/backward.cuh"

#include "cuda/sweep/hopper/block.cuh"

namespace chunkwise::kernels::simple_gla::hopper {
namespace {

template <class Memory>
struct Block : BlockAtWork<BackwardSweep, Memory> {
  using Base = BlockAtWork<BackwardSweep, Memory>;
  using Base::memory, Base::steps, Base::sweep, Base::work;

  struct Workers : Role<kPanels, 232> {};
  struct Producer : Role<1, 40> {};
  using Roles = RoleList<Workers, Producer>;

  CW_DEVICE static void set_up(const BackwardSweep& /*sweep*/, Memory& memory) {
    if (thread_index() != 0) return;
    memory.input_pipeline.init(/*producers=*/1 + kPanels * kWarp, /*consumers=*/kPanels * kGroup);
    memory.state_pipeline.init(/*producers=*/1, /*consumers=*/1);
  }

  CW_DEVICE void prologue() const {
    if (thread_index() == 0) sweep.grid.deal(work, memory.panels);
  }

  CW_DEVICE void play(Workers /*role*/, int index) const {
    Worker<Memory> worker{sweep, memory, index, {}};
    worker.start();
    for (int step = 0; step < steps(); ++step) worker.take_step(step);
    worker.finish();
  }

  CW_DEVICE void play(Producer /*role*/, int /*index*/) const {
    const int warp = warp_role();
    if (warp == 0) {
      if (elect_one()) producer_loop(memory.input_pipeline, steps(), *this);
    } else if (warp <= kPanels) {
      copy_scalars(warp - 1);
    }
  }

  /// S has one buffer, which must load fast once it is free. So it waits in the L2 cache.
  CW_DEVICE void load_stage(int step) const {
    wait_for_stores();  // The gradients that were in this stage have left.
    producer().load_inputs(step);
    if (step == 0) return producer().load_states(0);
    for (int w = 0; w < memory.panels.count; ++w) {
      prefetch_bytes(producer().checkpoint(step, w), sizeof memory.S[w]);
    }
  }

  CW_DEVICE void drain_stage(int step) const {
    if (step + 1 < steps()) producer().load_states(step + 1);
    producer().store_gradients(step);
  }

  CW_DEVICE void end_drain(int step) const { producer().turn(step).end(); }

  /// The decays go in kStages steps ahead of the dg that comes out.
  CW_DEVICE void copy_scalars(int w) const {
    constexpr int kStages = Memory::kStages;
    auto& pipeline = memory.input_pipeline;
    for (int ahead = 0; ahead < steps() + kStages; ++ahead) {
      const Pair g = ahead < steps() ? sweep.read_g(memory.panels.at[w], ahead) : Pair{};
      pipeline.wait_free(ahead);
      if (ahead >= kStages) producer().store_dg(ahead - kStages, w);
      if (ahead >= steps()) continue;
      memory.decays[pipeline.slot(ahead)][w].set(g, sweep.scale);
      pipeline.fill(ahead);
    }
  }

  CW_DEVICE BackwardProducer<Memory> producer() const { return {sweep, work, memory}; }
};

}  // namespace

void launch_sweep(const BackwardSweep& sweep, void* stream) {
  with_panels(sweep, [&]<class T, int kKeyTiles>(const BackwardSweep& blocks) {
    launch_block<Block<BackwardMemory<T, kKeyTiles>>>(blocks, stream);
  });
}

}  // namespace chunkwise::kernels::simple_gla::hopper
