// Retention's roles in turn, by one warpgroup. This is the shortest kernel on the tensor cores.
#include "cuda/retention/chunked/roles.cuh"
#include "cuda/tile/launch.cuh"

namespace chunkwise::kernels::retention::portable {
namespace {

template <class T, int kKeyTiles>
struct Chunked : InTurn {
  using Shared = Memory<T, kKeyTiles>;

  ChunkedSweep sweep;

  CW_DEVICE void run(Shared& memory) const {
    if (!take_work(sweep, memory.work)) return;
    const Block<T, kKeyTiles> block{sweep, memory.work, memory};
    block.set_weights();

    Accumulator S[kKeyTiles];
    load_state(S, sweep.first_state(memory.work), block.window(0));
    serial_loop<Shared::kStages>(block.steps(), block, [&](int step) {
      if (!sweep.summarize) block.score(step);
      sync_group();  // P is whole.
      block.carry(step, 0, S);
    });
    store_state(sweep.last_state(memory.work), S, block.window(0));
  }
};

}  // namespace

void launch_chunked(const ChunkedSweep& sweep, DType dtype, int key_tiles, void* stream) {
  with_key_tiles(dtype, key_tiles, [&]<class T, int kKeyTiles>() {
    launch(Chunked<T, kKeyTiles>{{}, sweep}, sweep.blocks(), stream);
  });
}

}  // namespace chunkwise::kernels::retention::portable
