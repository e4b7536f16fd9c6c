// The kernel for Based's dq and dk on Hopper. Its roles' loops must together stay near 2,000
// instructions: at 2,800 they overflow an SM's instruction cache.
#include "cuda/based/chunked/gradients.cuh"

#include "cuda/based/hopper/producer.cuh"
#include "cuda/sweep/hopper/block.cuh"

namespace chunkwise::kernels::based::hopper {
namespace {

template <class T, bool kBackwards>
struct Gradients : GradientRoles<T, kBackwards> {
  using Base = GradientRoles<T, kBackwards>;

  struct Carrier : Role<1, 232> {};
  struct Scorer : Role<1, 128> {};
  struct Mapper : Role<1, 80> {};
  struct Producer : Role<1, 72> {};
  using Roles = RoleList<Carrier, Scorer, Mapper, Producer>;

  CW_DEVICE static void set_up(const GradientSweep& sweep, Base::Memory& memory) {
    if (thread_index() == 0) {
      // The consumers are the warp with the moments, the carrier, and the mapper.
      memory.input_pipeline.init(/*producers=*/1 + 2 * kWarp, /*consumers=*/kWarp + 2 * kGroup);
      memory.feature_pipeline.init(/*producers=*/kGroup, /*consumers=*/kGroup);
      memory.result_pipeline.init(/*producers=*/2 * kGroup, /*consumers=*/kGroup);
    }
    Base::clear_memory(sweep, memory);
  }

  CW_DEVICE void play(Carrier /*role*/, int /*index*/) const {
    const int steps = this->steps();
    Carried S;
    this->load_state(S);
    for (int step = 0; step < steps; ++step) this->carry(step, S);
  }

  CW_DEVICE void play(Scorer /*role*/, int /*index*/) const {
    const int steps = this->steps();
    for (int step = 0; step < steps; ++step) this->score(step);
  }

  /// The features are one chunk ahead of the epilogue.
  CW_DEVICE void play(Mapper /*role*/, int /*index*/) const {
    const int steps = this->steps();
    for (int step = 0; step <= steps; ++step) {
      if (step < steps) this->featurize(step);
      if (step > 0) this->chain(step - 1);
    }
  }

  CW_DEVICE void play(Producer /*role*/, int /*index*/) const {
    produce<T>(this->memory.input_pipeline, *this);
  }
};

}  // namespace

void launch_sweep(const GradientSweep& sweep, void* stream) {
  with_variant(sweep, [&]<class T, bool kBackwards>() {
    launch_block<Gradients<T, kBackwards>>(sweep, stream);
  });
}

}  // namespace chunkwise::kernels::based::hopper
