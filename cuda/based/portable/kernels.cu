// Based's two kernels, with their roles in turn.
#include "cuda/based/chunked/gradients.cuh"
#include "cuda/based/chunked/values.cuh"

namespace chunkwise::kernels::based::portable {
namespace {

/// Calls body(step) once each chunk's tiles, extra columns and moments are there. The last warp
/// carries those.
template <class T, class Roles, class Body>
CW_DEVICE void go_through(const Roles& roles, const Body& body) {
  const bool has_moments = warp_role() == 3;
  Moments<T> moments(roles.sweep, has_moments ? roles.sweep.first_state(roles.work) : State{});
  ReadAhead<typename Roles::ExtraPairs> extras;
  serial_loop<1>(roles.steps(), roles, [&](int step) {
    extras.at(
        step, roles.steps(), [&](int at) { return roles.read_extras(at); },
        [&](const auto& own) { roles.write_extras(step, own); });
    if (has_moments) moments.publish(roles.moments_at(step));
    sync_group();
    if (has_moments) roles.add_to(moments, step);
    body(step);
  });
  if (has_moments) moments.store(roles.last_moments());
}

template <class T, Finds kFinds>
struct Values : InTurn {
  using Shared = ValueMemory<T, kFinds>;

  ValueSweep sweep;

  CW_DEVICE void run(Shared& memory) const {
    const ValueRoles<T, kFinds> roles{sweep, memory.work, memory};
    roles.set_up();
    if (!take_work(sweep, memory.work)) return;

    Carried S;
    roles.load_state(S);
    go_through<T>(roles, [&](int step) {
      roles.score(step);
      sync_group();  // Q, K, P and z are whole.
      roles.carry(step, S);
    });
    roles.store_state(S);
  }
};

template <class T, bool kBackwards>
struct Gradients : InTurn {
  using Shared = GradientMemory<T>;

  GradientSweep sweep;

  CW_DEVICE void run(Shared& memory) const {
    const GradientRoles<T, kBackwards> roles{sweep, memory.work, memory};
    roles.set_up();
    if (!take_work(sweep, memory.work)) return;

    Carried S;
    roles.load_state(S);
    const int token = thread_index();
    go_through<T>(roles, [&](int step) {
      if (token < kTile) roles.featurize(step, token);
      roles.score(step);
      sync_group();  // Y is whole.
      roles.carry(step, S);
      sync_group();  // Both parts of dx are whole.
      if (token < kTile) roles.chain(step, token);
    });
  }
};

}  // namespace

void launch_values(const ValueSweep& sweep, DType dtype, void* stream) {
  launch_as_values<Values>(sweep, dtype, stream);
}

void launch_gradients(const GradientSweep& sweep, DType dtype, void* stream) {
  launch_as_gradients<Gradients>(sweep, dtype, stream);
}

}  // namespace chunkwise::kernels::based::portable
