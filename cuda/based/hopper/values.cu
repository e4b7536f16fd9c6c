// The kernel for Based's outputs and dv on Hopper: a carrier, two scorers and the producer.
#define CW_HOLD_THREAD_INDEX

#include "cuda/based/chunked/values.cuh"

#include "cuda/based/hopper/producer.cuh"
#include "cuda/sweep/hopper/block.cuh"

namespace chunkwise::kernels::based::hopper {
namespace {

template <class T, Finds kFinds>
struct Values : ValueRoles<T, kFinds> {
  using Base = ValueRoles<T, kFinds>;

  struct Carrier : Role<1, 232> {};
  struct Scorers : Role<2, 104> {};
  struct Producer : Role<1, 72> {};
  using Roles = RoleList<Carrier, Scorers, Producer>;

  CW_DEVICE static void set_up(const ValueSweep& sweep, Base::Memory& memory) {
    if (thread_index() == 0) {
      // The consumers are the warp with the moments, and the carrier.
      memory.input_pipeline.init(/*producers=*/1 + 2 * kWarp, /*consumers=*/kWarp + kGroup);
      memory.feature_pipeline.init(/*producers=*/kGroup, /*consumers=*/kGroup);
    }
    Base::clear_memory(sweep, memory);
  }

  CW_DEVICE void play(Carrier /*role*/, int /*index*/) const {
    const int steps = this->steps();
    Carried S;
    this->load_state(S);
    for (int step = 0; step < steps; ++step) this->carry(step, S);
    this->store_state(S);
  }

  /// The two take alternate chunks.
  CW_DEVICE void play(Scorers /*role*/, int first_step) const {
    const int steps = this->steps();
    for (int step = first_step; step < steps; step += Scorers::kGroups) this->score(step);
  }

  CW_DEVICE void play(Producer /*role*/, int /*index*/) const {
    produce<T>(this->memory.input_pipeline, *this);
  }
};

}  // namespace

void launch_sweep(const ValueSweep& sweep, void* stream) {
  with_variant(sweep,
               [&]<class T, Finds kFinds>() { launch_block<Values<T, kFinds>>(sweep, stream); });
}

}  // namespace chunkwise::kernels::based::hopper
