// Based's two kernels, with their roles in turn.
#include "cuda/based/chunked/gradients.cuh"
#include "cuda/based/chunked/values.cuh"
#include "cuda/tile/launch.cuh"

namespace chunkwise::kernels::based::portable {
namespace {

/// Calls work(step) once each chunk's tiles and extra columns are there.
template <class Roles, class Work>
CW_DEVICE void go_through(const Roles& roles, const Work& work) {
  ReadAhead<decltype(roles.read_extras(0))> extras;
  take_turns<1>(roles.steps(), roles, [&](int step) {
    extras.at(
        step, roles.steps(), [&](int at) { return roles.read_extras(at); },
        [&](const auto& own) { roles.write_extras(step, own); });
    sync_group();
    work(step);
  });
}

template <class T>
struct Values : InTurn {
  using Shared = ValueMemory<T>;

  ValueSweep sweep;

  CW_DEVICE void run(Shared& memory) const {
    const ValueRoles<T> roles{sweep, memory.task, memory};
    roles.set_up();
    if (!take_task(sweep, memory.task)) return;

    Accumulator S[kFeatureTiles];
    roles.load_state(S);
    Moments<T> moments(sweep, sweep.first_state(memory.task));
    go_through(roles, [&](int step) {
      roles.featurize(step);
      roles.score(step, moments);
      sync_group();  // Q, K, P and z are whole.
      roles.carry(step, S);
    });
    roles.store_state(S);
    roles.store_moments(moments);
  }
};

template <class T>
struct Gradients : InTurn {
  using Shared = GradientMemory<T>;

  GradientSweep sweep;

  CW_DEVICE void run(Shared& memory) const {
    const GradientRoles<T> roles{sweep, memory.task, memory};
    roles.set_up();
    if (!take_task(sweep, memory.task)) return;

    Accumulator S[kFeatureTiles];
    roles.load_state(S);
    Moments<T> moments(sweep, sweep.first_state(memory.task));
    const int token = thread_index();
    go_through(roles, [&](int step) {
      if (token < kTile) roles.featurize(step, token);
      roles.score(step, moments);
      sync_group();  // Y is whole.
      roles.carry(step, S);
      sync_group();  // Both parts of dx are whole.
      if (token < kTile) roles.chain(step, token);
    });
  }
};

}  // namespace

void launch_values(const ValueSweep& sweep, DType dtype, void* stream) {
  with_type(dtype, [&]<class T>() { launch(Values<T>{{}, sweep}, sweep.blocks(), stream); });
}

void launch_gradients(const GradientSweep& sweep, DType dtype, void* stream) {
  with_type(dtype, [&]<class T>() { launch(Gradients<T>{{}, sweep}, sweep.blocks(), stream); });
}

}  // namespace chunkwise::kernels::based::portable
