// Based's two kernels on the portable rung. One warpgroup plays the roles in turn.
#include "cuda/based/chunked/gradients.cuh"
#include "cuda/based/chunked/values.cuh"
#include "cuda/sweep/portable/block.cuh"

namespace chunkwise::kernels::based::portable {
namespace {

/// What both kernels keep in registers: the state, and in the last warp its extra column.
template <class T, class Roles>
struct Block : Roles {
  Carried S{};
  bool has_moments = warp_role() == 3;
  Moments<T> moments{this->sweep, has_moments ? this->sweep.first_state(this->work) : State{}};
  ReadAhead<typename Roles::ExtraPairs> extras{};

  CW_DEVICE void start() {
    Roles::clear_memory(this->sweep, this->memory);
    sync_group();  // The state is loaded through the table of its rows.
    this->load_state(S);
  }

  /// Puts a chunk's extra columns and moments in shared memory.
  CW_DEVICE void prepare(int step) {
    extras.at(
        step, this->steps(), [&](int at) { return this->read_extras(at); },
        [&](const auto& own) { this->write_extras(step, own); });
    if (has_moments) moments.publish(this->moments_at(step));
    sync_group();
    if (has_moments) this->add_to(moments, step);
  }

  CW_DEVICE void store_moments() {
    if (has_moments) moments.store(this->last_moments());
  }
};

template <class T, Finds kFinds>
struct Values : Block<T, ValueRoles<T, kFinds>> {
  CW_DEVICE void compute(int step) {
    this->prepare(step);
    this->score(step);
    sync_group();  // Q, K, P and z are complete.
    this->carry(step, this->S);
  }

  CW_DEVICE void finish() {
    this->store_moments();
    this->store_state(this->S);
  }
};

template <class T, bool kBackwards>
struct Gradients : Block<T, GradientRoles<T, kBackwards>> {
  CW_DEVICE void compute(int step) {
    this->prepare(step);
    this->featurize(step);
    this->score(step);
    sync_group();  // Y is complete.
    this->carry(step, this->S);
    sync_group();  // Both parts of dx are complete.
    this->chain(step);
  }

  CW_DEVICE static void finish() {}  // It writes no state.
};

}  // namespace

void launch_sweep(const ValueSweep& sweep, void* stream) {
  with_variant(sweep,
               [&]<class T, Finds kFinds>() { launch_block<Values<T, kFinds>>(sweep, stream); });
}

void launch_sweep(const GradientSweep& sweep, void* stream) {
  with_variant(sweep, [&]<class T, bool kBackwards>() {
    launch_block<Gradients<T, kBackwards>>(sweep, stream);
  });
}

}  // namespace chunkwise::kernels::based::portable
