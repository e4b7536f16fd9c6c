// Retention's block on Hopper: two carriers, a scorer and the producer.
#include "cuda/retention/chunked/roles.cuh"
#include "cuda/sweep/hopper/block.cuh"
#include "cuda/sweep/stops.cuh"

namespace chunkwise::kernels::retention::hopper {
namespace {

template <class T, int kKeyTiles>
struct Block : ChunkSteps<T, kKeyTiles> {
  using Base = ChunkSteps<T, kKeyTiles>;
  using Base::memory, Base::steps, Base::sweep, Base::work;

  struct Carriers : Role<kValueTiles, 208> {};
  struct Scorer : Role<1, 72> {};
  struct Producer : Role<1, 24> {};
  using Roles = RoleList<Carriers, Scorer, Producer>;

  CW_DEVICE static void set_up(const ChunkedSweep& /*sweep*/, Base::Memory& memory) {
    if (thread_index() != 0) return;
    memory.input_pipeline.init(/*producers=*/1, /*consumers=*/kValueTiles * kGroup);
    memory.score_pipeline.init(/*producers=*/kGroup, /*consumers=*/kValueTiles * kGroup);
  }

  CW_DEVICE void prologue() const { this->set_weights(); }

  CW_DEVICE void play(Carriers /*role*/, int tile) const {
    Accumulator S[kKeyTiles];
    load_state(S, sweep.first_stored(work), this->window(tile));
    Stops stops(sweep, work);
    int step = 0;
    do {  // With one loop inside another, a state of four tiles would not fit in registers.
      if (step < stops.step()) this->carry(step++, tile, S);
      if (step == stops.step()) store_state(stops.state(), S, this->window(tile));
    } while (step < stops.step() || stops.next());
  }

  CW_DEVICE void play(Scorer /*role*/, int /*index*/) const {
    for (int step = 0; step < steps() && !sweep.summarizes(); ++step) this->score(step);
  }

  CW_DEVICE void play(Producer /*role*/, int /*index*/) const {
    if (warp_role() == 0 && elect_one()) producer_loop(memory.input_pipeline, steps(), *this);
  }
};

}  // namespace

void launch_sweeps(const ChunkedSweep& sweep, const ChunkedSweep& twin, void* stream) {
  with_key_tiles(sweep, [&]<class T, int kKeyTiles>() {
    launch_twins<Block<T, kKeyTiles>>(sweep, twin, stream);
  });
}

void launch_sweep(const ChunkedSweep& sweep, void* stream) { launch_sweeps(sweep, sweep, stream); }

}  // namespace chunkwise::kernels::retention::hopper
