// Based's two kernels, with their roles side by side.
#include <type_traits>

#include "cuda/based/chunked/gradients.cuh"
#include "cuda/based/chunked/values.cuh"

namespace chunkwise::kernels::based::hopper {
namespace {

struct SideBySide {
  static constexpr int kThreads = 4 * kGroup;
  static constexpr int kBlocksPerSm = 1;
};

/// A fourth tile leaves room for only three stages, so the next chunks wait in the L2 cache.
template <class T>
struct DividingRoles : ValueRoles<T, Finds::numerator> {
  CW_DEVICE void load_stage(int step) const {
    constexpr int kAhead = 2;
    ValueRoles<T, Finds::numerator>::load_stage(step);
    if (step + kAhead >= this->steps()) return;
    const ValueSweep& sweep = this->sweep;
    const ChunkRows rows = sweep.rows_at(this->work, step + kAhead);
    const Work& work = this->work;
    for (const TileLoader* map : {&sweep.query, &sweep.key}) map->prefetch<1>(rows, work.head, 0);
    for (const Extended* values : {&sweep.value, &sweep.given}) {
      values->map.prefetch<1>(rows, work.head, work.slice);
    }
  }
};

/// The last warpgroup: a warp that copies, one with the moments, and two that take turns at reading
/// the extra columns, which takes about as long as a chunk.
template <class T, int kStages, class Roles>
CW_DEVICE void produce(BarrierPipeline<kStages>& pipeline, const Roles& roles) {
  const int warp = warp_role();
  const int steps = roles.steps();
  if (warp == 0) {
    if (elect_one()) producer_loop(pipeline, steps, roles);
  } else if (warp == 1) {
    Moments<T> moments(roles.sweep, roles.sweep.first_state(roles.work));
    const auto hand_on = [&](int step) {
      pipeline.wait_free(step);
      moments.publish(roles.moments_at(step));
      pipeline.fill(step);
    };
    hand_on(0);
    for (int step = 0; step < steps; ++step) {
      pipeline.wait_full(step);
      roles.add_to(moments, step);
      hand_on(step + 1);
      pipeline.release(step);  // All that it loaded has gone into what it handed on.
    }
    moments.store(roles.last_moments());
  } else {
    for (int step = warp - 2; step < steps; step += 2) {
      const auto extras = roles.read_extras(step);
      pipeline.wait_free(step);
      roles.write_extras(step, extras);
      pipeline.fill(step);
    }
  }
}

template <class T, Finds kFinds>
struct Values : SideBySide {
  using Shared = ValueMemory<T, kFinds>;

  ValueSweep sweep;

  CW_DEVICE void run(Shared& memory) const {
    const ValueRoles<T, kFinds> roles{sweep, memory.work, memory};
    const int group = group_index();
    if (thread_index() == 0) {
      memory.input_pipeline.init(1 + 2 * kWarp, kWarp + kGroup);  // The moments and the carrier.
      memory.feature_pipeline.init(kGroup, kGroup);
    }
    if (group == 0) roles.set_up();
    if (!take_work(sweep, memory.work)) return;

    const int steps = roles.steps();
    if (group == 0) {
      set_registers<Values, 232>();
      Carried S;
      roles.load_state(S);
      for (int step = 0; step < steps; ++step) roles.carry(step, S);
      roles.store_state(S);
    } else if (group < 3) {  // Two scorers take turns.
      set_registers<Values, 104>();
      for (int step = group - 1; step < steps; step += 2) roles.score(step);
    } else {
      set_registers<Values, 72>();
      using Producer =
          std::conditional_t<kFinds == Finds::numerator, DividingRoles<T>, ValueRoles<T, kFinds>>;
      produce<T>(memory.input_pipeline, Producer{roles});
    }
  }
};

template <class T, bool kBackwards>
struct Gradients : SideBySide {
  using Shared = GradientMemory<T>;

  GradientSweep sweep;

  CW_DEVICE void run(Shared& memory) const {
    const GradientRoles<T, kBackwards> roles{sweep, memory.work, memory};
    const int group = group_index();
    if (thread_index() == 0) {
      memory.input_pipeline.init(1 + 2 * kWarp, kWarp + kGroup + kTile);  // Also the chainers.
      memory.feature_pipeline.init(kTile, kGroup);
      memory.result_pipeline.init(2 * kGroup, kTile);
    }
    if (group == 0) roles.set_up();
    if (!take_work(sweep, memory.work)) return;

    const int steps = roles.steps();
    if (group == 0) {
      set_registers<Gradients, 232>();
      Carried S;
      roles.load_state(S);
      for (int step = 0; step < steps; ++step) roles.carry(step, S);
    } else if (group == 1) {
      set_registers<Gradients, 120>();
      for (int step = 0; step < steps; ++step) roles.score(step);
    } else if (group == 2) {
      set_registers<Gradients, 88>();
      const int token = thread_index() % kTile;
      for (int step = 0; step < steps; ++step) {
        warp_in_group() < 2 ? roles.featurize(step, token) : roles.chain(step, token);
      }
    } else {
      set_registers<Gradients, 72>();
      produce<T>(memory.input_pipeline, roles);
    }
  }
};

}  // namespace

void launch_values(const ValueSweep& sweep, DType dtype, void* stream) {
  launch_as_values<Values>(sweep, dtype, stream);
}

void launch_gradients(const GradientSweep& sweep, DType dtype, void* stream) {
  launch_as_gradients<Gradients>(sweep, dtype, stream);
}

}  // namespace chunkwise::kernels::based::hopper
