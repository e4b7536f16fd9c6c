// Retention's roles side by side, a warpgroup for each.
#include "cuda/retention/chunked/roles.cuh"
#include "cuda/tile/launch.cuh"

namespace chunkwise::kernels::retention::hopper {
namespace {

template <class T, int kKeyTiles>
struct Chunked {
  static constexpr int kThreads = 4 * kGroup;
  static constexpr int kBlocksPerSm = 1;
  using Shared = Memory<T, kKeyTiles>;

  ChunkedSweep sweep;

  CW_DEVICE void run(Shared& memory) const {
    if (thread_index() == 0) {
      memory.input_pipeline.init(1, kValueTiles * kGroup);
      memory.score_pipeline.init(kGroup, kValueTiles * kGroup);
    }
    if (!take_work(sweep, memory.work)) return;
    const Block<T, kKeyTiles> block{sweep, memory.work, memory};
    const int group = group_index();
    if (group == 0) block.set_weights();
    sync_block();

    if (group < kValueTiles) {
      set_registers<Chunked, 208>();
      Accumulator S[kKeyTiles];
      load_state(S, sweep.first_state(memory.work), block.window(group));
      for (int step = 0; step < block.steps(); ++step) block.carry(step, group, S);
      store_state(sweep.last_state(memory.work), S, block.window(group));
    } else if (group == kValueTiles) {
      set_registers<Chunked, 72>();
      for (int step = 0; step < block.steps() && !sweep.summarize; ++step) block.score(step);
    } else {
      set_registers<Chunked, 24>();
      if (warp_role() == 0 && elect_one())
        producer_loop(memory.input_pipeline, block.steps(), block);
    }
  }
};

}  // namespace

void launch_chunked(const ChunkedSweep& sweep, DType dtype, int key_tiles, void* stream) {
  with_key_tiles(dtype, key_tiles, [&]<class T, int kKeyTiles>() {
    launch(Chunked<T, kKeyTiles>{sweep}, sweep.blocks(), stream);
  });
}

}  // namespace chunkwise::kernels::retention::hopper
