// The planner, the schedulers, the driver and both block skeletons, with a block that only counts.
// Like tile_test.cu,
// this is compiled for each rung, on the host double and for a GPU.
#include <doctest/doctest.h>

#include <cstddef>
#include <cstdint>
#include <vector>

#include "cuda/sweep/driver.cuh"
#include "tests/tile/device.hpp"

#ifdef CW_HOPPER
#include "cuda/sweep/hopper/block.cuh"
#else
#include "cuda/sweep/portable/block.cuh"
#endif

namespace chunkwise::kernels {
namespace {

constexpr int kHeads = 2;

/// A chunk's "input" is a small number that follows from its first token. Its result is that plus
/// the inputs before it in its sequence, whose sum is the state.
constexpr float input_at(int token) { return static_cast<float>(1 + token % 13); }

template <class SchedulerType>
struct CountingSweep : CommonSweep {
  float* results;  ///< [T, kHeads]. Each chunk adds to the row of its first token.
};

template <class SchedulerType>
struct CountingMemory {
  using Scheduler = SchedulerType;
  static constexpr int kStages = kHopper ? 3 : 2;

  float stages[kStages];
  Pipeline<kStages> pipeline;
  Scheduler::Shared schedule;

  CW_DEVICE auto pipelines() { return std::tie(pipeline); }
};

template <class Scheduler>
struct Counting : BlockAtWork<CountingSweep<Scheduler>, CountingMemory<Scheduler>> {
  using Base = BlockAtWork<CountingSweep<Scheduler>, CountingMemory<Scheduler>>;
  using Base::item, Base::memory, Base::steps, Base::sweep, Base::work;

  CW_DEVICE float& stage(int step) const { return memory.stages[memory.pipeline.slot(item(step))]; }
  CW_DEVICE static bool copies() { return kHopper || thread_index() == 0; }
  CW_DEVICE static bool carries() { return thread_index() == 1; }

  CW_DEVICE void load_stage(int step) const {
    if (copies()) stage(step) = input_at(sweep.rows_at(work, step).first);
    memory.pipeline.fill(item(step));
  }

  CW_DEVICE float first_sum() const { return carries() ? sweep.first_state(work).get(0, 0) : 0; }

  CW_DEVICE void carry(int step, float& sum) const {
    memory.pipeline.wait_full(item(step));
    if (carries()) stage(step) = sum += stage(step);
    memory.pipeline.release(item(step));
  }

  CW_DEVICE void store_sum(float sum) const {
    if (carries()) sweep.last_state(work).set(0, 0, sum);
  }

  CW_DEVICE void drain_stage(int step) const {
    if (!copies() || sweep.summarizes()) return;
    add_to(&sweep.results[sweep.rows_at(work, step).first * kHeads + work.head], stage(step));
  }

#ifdef CW_HOPPER
  struct Carrier : Role<1, 64> {};
  struct Producer : Role<1, 64> {};
  using Roles = RoleList<Carrier, Producer>;
  static constexpr int kBlocksPerSm = 4;

  CW_DEVICE static void set_up(const Base::Sweep& /*sweep*/, Base::Memory& memory) {
    if (thread_index() == 0) memory.pipeline.init(/*producers=*/1, /*consumers=*/kGroup);
  }

  CW_DEVICE void play(Carrier /*role*/, int /*index*/) const {
    float sum = first_sum();
    for (int step = 0; step < steps(); ++step) carry(step, sum);
    store_sum(sum);
  }

  CW_DEVICE void play(Producer /*role*/, int /*index*/) const {
    if (warp_role() == 0 && elect_one()) producer_loop(memory.pipeline, steps(), *this, item(0));
  }
#else
  float state = 0;

  CW_DEVICE void start() { state = first_sum(); }
  CW_DEVICE void compute(int step) { carry(step, state); }
  CW_DEVICE void finish() const { store_sum(state); }
#endif
};

template <class Scheduler>
void launch_sweep(const CountingSweep<Scheduler>& sweep, void* stream) {
  launch_block<Counting<Scheduler>>(sweep, stream);
}

/// So many sequences of so many tokens.
struct Run {
  int count, tokens;
};

enum class Cut : std::uint8_t { none, split, relay };

/// Packed sequences, and what sweeping them must give.
struct Batch {
  std::vector<std::int32_t> offsets{0};
  std::vector<float> starts, finishes, results;

  Batch(const std::vector<Run>& runs, bool backward) {
    for (const Run& run : runs) {
      for (int n = 0; n < run.count; ++n) offsets.push_back(offsets.back() + run.tokens);
    }
    results.resize(std::size_t{kHeads} * offsets.back());
    for (std::size_t pair = 0; pair < kHeads * (offsets.size() - 1); ++pair) {
      const int first = offsets[pair / kHeads];
      const auto chunks = static_cast<int>(divide_up(offsets[pair / kHeads + 1] - first, kTile));
      float sum = starts.emplace_back(static_cast<float>(pair));
      for (int step = 0; step < chunks; ++step) {
        const int token = first + kTile * (backward ? chunks - 1 - step : step);
        results[std::size_t{kHeads} * token + pair % kHeads] = sum += input_at(token);
      }
      finishes.push_back(sum);
    }
  }
};

/// Sweeps the batch with its state in place, and then again from the links.
template <class Scheduler>
void check_sweep(const std::vector<Run>& runs, Cut expected_cut, bool backward, int sms_of_model) {
  const Batch batch(runs, backward);
  const Lent offsets(batch.offsets);
  const auto N = static_cast<std::int64_t>(batch.offsets.size()) - 1;
  const std::int64_t T = batch.offsets.back();
  CommonCall call{};
  call.shape.N = N;
  call.shape.H = call.shape.HV = kHeads;
  call.options.rung = kHopper ? cuda::Rung::hopper : cuda::Rung::portable;
  call.gpu = {.capability = 90, .sms = sms_of_model};  // So that every card makes the same cuts.
  call.sequences = {offsets.data(), /*wide=*/false, N, T, T};
  const Strategy strategy = strategy_for(call, {kHeads, {{4, 4}, {2, 2}, {12, 6}}});

  const auto driver_in = [&](Arena& arena) {
    return Driver(call, strategy, arena, /*rows=*/1, /*columns=*/1, Transition::decay);
  };
  Arena sizing;
  driver_in(sizing);
  const Lent workspace(std::vector<std::byte>(sizing.used() + 1, std::byte{0xff}));
  Arena arena(workspace.data());
  const Driver driver = driver_in(arena);

  const auto sweep_of = [&](float* start, float* finish, const Lent<float>& results) {
    const auto states = [](float* data) {
      return States{{data, DType::float32, 1, 1, 1, 1}, kHeads, 1};
    };
    return CountingSweep<Scheduler>{
        driver.sweep({1, 1}, 1, 1, {states(start), states(finish), backward}), results.data()};
  };
  const Lent states(batch.starts);
  const Lent results(std::vector<float>(batch.results.size()));
  const auto sweep = sweep_of(states.data(), states.data(), results);
  driver.run(sweep, nullptr);
  CHECK((results.back() == batch.results));
  CHECK((states.back() == batch.finishes));

  Schedule schedule{};
  if (sweep.is_planned()) copy_to_host(&schedule, sweep.planned.schedule, sizeof schedule, nullptr);
  CHECK((schedule.cut_sequences > 0) == (expected_cut == Cut::split));
  CHECK(schedule.relays == (expected_cut == Cut::relay));

  const Lent starts(batch.starts);
  for (int repeat = 0; repeat < 2; ++repeat) {  // The second time, the counter has reset itself.
    const Lent again(std::vector<float>(batch.results.size()));
    Driver::run_again(sweep_of(starts.data(), nullptr, again), nullptr);
    CHECK((again.back() == batch.results));
  }
}

/// In both directions, and with each scheduler of the rung. With 8 SMs there are four lanes.
void check_sweep(const std::vector<Run>& runs, Cut expected_cut, int sms_of_model = 8) {
  for (const bool backward : {false, true}) {
    CAPTURE(backward);
    check_sweep<SerialScheduler>(runs, expected_cut, backward, sms_of_model);
#ifdef CW_HOPPER
    check_sweep<OverlappingScheduler<2 * kGroup>>(runs, expected_cut, backward, sms_of_model);
#endif
  }
}

TEST_SUITE_BEGIN("scheduler" * doctest::skip(cannot_run()));

TEST_CASE("a few short sequences are swept whole") { check_sweep({{2, 130}, {1, 0}}, Cut::none); }

TEST_CASE("blocks with no plan take the pieces in rotation") {
  const int sms = current_gpu().sms;
  check_sweep({{sms / kHeads, 130}, {1, 0}, {sms, 64}}, Cut::none, /*sms_of_model=*/4 * sms);
}

TEST_CASE("resident blocks sweep every chunk of a ragged batch once, and in order") {
  check_sweep({{5, 61}, {3, 0}, {4, 400}, {2, 1}, {6, 129}}, Cut::none);
}

TEST_CASE("a long sequence is split, wherever it is packed") {
  check_sweep({{1, 6000}}, Cut::split);
  check_sweep({{30, 50}, {2, 0}, {1, 9000}}, Cut::split);
  check_sweep({{1, 9000}, {1, 3300}, {3, 200}}, Cut::split);
}

TEST_CASE("one sequence more than the lanes makes a relay") {
  check_sweep({{5, 2500}, {1, 0}}, Cut::relay);
  check_sweep({{1, 2600}, {8, 2500}}, Cut::relay);
}

TEST_CASE("more sequences than the planner sorts are right beside a long one") {
  check_sweep({{520, 3}, {1, 60000}, {3, 0}}, Cut::split);
}

TEST_SUITE_END();

}  // namespace
}  // namespace chunkwise::kernels
