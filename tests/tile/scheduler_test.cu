// The schedulers and both block skeletons, with a block that does no arithmetic. Like tile_test.cu,
// this is compiled for each rung, on the host double and for a GPU.
#include <doctest/doctest.h>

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

constexpr int kHeads = 3;

/// A chunk's "input" is its first token's number. Its result is that plus the results before it in
/// its sequence, which the carrier keeps as its state.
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
};

template <class Memory>
struct Counting : BlockAtWork<CountingSweep, Memory> {
  using Base = BlockAtWork<CountingSweep, Memory>;
  using Base::item, Base::memory, Base::steps, Base::sweep, Base::work;

  CW_DEVICE float& stage(int step) const { return memory.stages[memory.pipeline.slot(item(step))]; }
  CW_DEVICE static bool copies() { return kHopper || thread_index() == 0; }

  CW_DEVICE void load_stage(int step) const {
    if (copies()) stage(step) = static_cast<float>(sweep.rows_at(work, step).first);
    memory.pipeline.fill(item(step));
  }

  CW_DEVICE void carry(int step, float& sum) const {
    memory.pipeline.wait_full(item(step));
    if (thread_index() == 1) stage(step) = sum += stage(step);
    memory.pipeline.release(item(step));
  }

  CW_DEVICE void drain_stage(int step) const {
    if (!copies()) return;
    add_to(&sweep.results[sweep.rows_at(work, step).first * kHeads + work.head], stage(step));
  }

#ifdef CW_HOPPER
  struct Carrier : Role<1, 64> {};
  struct Producer : Role<1, 64> {};
  using Roles = RoleList<Carrier, Producer>;
  static constexpr int kBlocksPerSm = 4;

  CW_DEVICE static void set_up(const CountingSweep& /*sweep*/, Memory& memory) {
    if (thread_index() == 0) memory.pipeline.init(/*producers=*/1, /*consumers=*/kGroup);
  }

  CW_DEVICE void play(Carrier /*role*/, int /*index*/) const {
    float sum = 0;
    for (int step = 0; step < steps(); ++step) carry(step, sum);
  }

  CW_DEVICE void play(Producer /*role*/, int /*index*/) const {
    if (warp_role() == 0 && elect_one()) producer_loop(memory.pipeline, steps(), *this, item(0));
  }
#else
  float state = 0;

  CW_DEVICE static void start() {}
  CW_DEVICE void compute(int step) { carry(step, state); }
  CW_DEVICE static void finish() {}
#endif
};

/// More pieces of work than the GPU holds blocks, of 0 to 7 chunks.
template <class Scheduler>
void check_every_chunk_is_swept_once_and_in_order() {
  std::vector<std::int32_t> offsets{0};
  for (int n = 0; n < 3 * current_gpu().sms; ++n)
    offsets.push_back(offsets.back() + n * 5 % 8 * 61);
  const int T = offsets.back();
  std::vector<float> expected(std::size_t{kHeads} * T);
  for (std::size_t n = 0; n + 1 < offsets.size(); ++n) {
    float sum = 0;
    for (int first = offsets[n]; first < offsets[n + 1]; first += kTile) {
      sum += static_cast<float>(first);
      for (int head = 0; head < kHeads; ++head) expected[first * kHeads + head] = sum;
    }
  }

  const Lent lent_offsets(offsets);
  const Lent counter(std::vector<unsigned>{12345});  // A workspace may hold anything.
  const Lent results(std::vector<float>(expected.size()));
  const auto count = static_cast<std::int64_t>(offsets.size()) - 1;
  const WorkList list{.split = {{lent_offsets.data(), /*wide=*/false, count, T, T}},
                      .heads = kHeads,
                      .heads_per_key = 1,
                      .slices = 1,
                      .counter = counter.data()};
  CountingSweep sweep{};
  static_cast<WorkList&>(sweep) = list;
  sweep.results = results.data();
  launch_block<Counting<CountingMemory<Scheduler>>>(sweep, nullptr);
  CHECK((results.back() == expected));
}

TEST_SUITE_BEGIN("scheduler" * doctest::skip(cannot_run()));

TEST_CASE("with a block for each piece of work, every chunk is swept once and in order") {
  check_every_chunk_is_swept_once_and_in_order<SingleWorkScheduler>();
}

TEST_CASE("persistent blocks do the same, and their pipelines count on from piece to piece") {
  check_every_chunk_is_swept_once_and_in_order<PersistentScheduler<(kHopper ? 2 : 1) * kGroup>>();
}

TEST_SUITE_END();

}  // namespace
}  // namespace chunkwise::kernels
