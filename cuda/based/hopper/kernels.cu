// Based's two kernels, with their roles side by side.
#include "cuda/based/chunked/gradients.cuh"
#include "cuda/based/chunked/values.cuh"
#include "cuda/tile/launch.cuh"

namespace chunkwise::kernels::based::hopper {
namespace {

struct SideBySide {
  static constexpr int kThreads = 4 * kGroup;
  static constexpr int kBlocksPerSm = 1;
  int ahead = getenv("AHEAD") ? atoi(getenv("AHEAD")) : 0;
};

template <class Roles>
struct Prefetching {
  const Roles& roles;
  int ahead;
  CW_DEVICE void drain_stage(int step) const { roles.drain_stage(step); }
  CW_DEVICE void load_stage(int step) const {
    roles.load_stage(step);
    if (ahead == 0 || step + ahead >= roles.steps()) return;
    const auto& sweep = roles.sweep;
    const ChunkRows rows = sweep.rows_at(roles.task, step + ahead);
    sweep.key.template prefetch<1>(rows, roles.task.head, 0);
    if (!sweep.summarize) sweep.query.template prefetch<1>(rows, roles.task.head, 0);
    sweep.value.map.template prefetch<1>(rows, roles.task.head, roles.task.slice);
    if constexpr (requires { sweep.given; })
      sweep.given.map.template prefetch<1>(rows, roles.task.head, roles.task.slice);
  }
};

/// The last warpgroup. A read from global memory takes about as long as a chunk, so several warps
/// take turns at the extra columns.
template <int kExtraWarps, int kStages, class Roles>
CW_DEVICE void feed(Ring<kStages>& ring, const Roles& roles, int ahead) {
  static_assert(kStages % kExtraWarps == 0, "each warp needs slots of its own");
  const int warp = warp_role();
  if (warp == 0 && elect_one()) circulate(ring, roles.steps(), Prefetching<Roles>{roles, ahead});
  if (warp == 0 || warp > kExtraWarps) return;
  for (int step = warp - 1; step < roles.steps(); step += kExtraWarps) {
    const auto extras = roles.read_extras(step);
    ring.wait_free(step);
    roles.write_extras(step, extras);
    ring.fill(step);
  }
}

template <class T>
struct Values : SideBySide {
  using Shared = ValueMemory<T>;

  ValueSweep sweep;

  CW_DEVICE void run(Shared& memory) const {
    const ValueRoles<T> roles{sweep, memory.task, memory};
    const int group = group_index();
    if (thread_index() == 0) {
      memory.input_ring.init(1 + kWarp, 2 * kGroup);  // The carrier and the scorer.
      memory.feature_ring.init(2 * kGroup, kGroup);
    }
    if (group == 0) roles.set_up();
    if (!take_task(sweep, memory.task)) return;

    const int steps = roles.steps();
    if (group == 0) {
      set_registers<Values, 248>();
      Accumulator S[kFeatureTiles];
      roles.load_state(S);
      for (int step = 0; step < steps; ++step) roles.carry(step, S);
      roles.store_state(S);
    } else if (group == 1) {
      set_registers<Values, 120>();
      Moments<T> moments(sweep, sweep.first_state(memory.task));
      for (int step = 0; step < steps; ++step) roles.score(step, moments);
      roles.store_moments(moments);
    } else if (group == 2) {
      set_registers<Values, 96>();
      for (int step = 0; step < steps; ++step) roles.featurize(step);
    } else {
      set_registers<Values, 48>();
      feed<2>(memory.input_ring, roles, ahead);
    }
  }
};

template <class T>
struct Gradients : SideBySide {
  using Shared = GradientMemory<T>;

  GradientSweep sweep;

  CW_DEVICE void run(Shared& memory) const {
    const GradientRoles<T> roles{sweep, memory.task, memory};
    const int group = group_index();
    if (thread_index() == 0) {
      memory.input_ring.init(1 + kWarp, 2 * kGroup + kTile);  // Carrier, scorer and chainers.
      memory.feature_ring.init(kTile, kGroup);
      memory.result_ring.init(2 * kGroup, kTile);
    }
    if (group == 0) roles.set_up();
    if (!take_task(sweep, memory.task)) return;

    const int steps = roles.steps();
    if (group == 0) {
      set_registers<Gradients, 240>();
      Accumulator S[kFeatureTiles];
      roles.load_state(S);
      for (int step = 0; step < steps; ++step) roles.carry(step, S);
    } else if (group == 1) {
      set_registers<Gradients, 136>();
      Moments<T> moments(sweep, sweep.first_state(memory.task));
      for (int step = 0; step < steps; ++step) roles.score(step, moments);
    } else if (group == 2) {
      set_registers<Gradients, 96>();
      const int token = thread_index() % kTile;
      for (int step = 0; step < steps; ++step) {
        warp_in_group() < 2 ? roles.featurize(step, token) : roles.chain(step, token);
      }
    } else {
      set_registers<Gradients, 40>();
      feed<3>(memory.input_ring, roles, ahead);
    }
  }
};

}  // namespace

void launch_values(const ValueSweep& sweep, DType dtype, void* stream) {
  with_type(dtype, [&]<class T>() { launch(Values<T>{{}, sweep}, sweep.blocks(), stream); });
}

void launch_gradients(const GradientSweep& sweep, DType dtype, void* stream) {
  with_type(dtype, [&]<class T>() { launch(Gradients<T>{{}, sweep}, sweep.blocks(), stream); });
}

}  // namespace chunkwise::kernels::based::hopper
