// The forward pass's roles in turn, by one warpgroup.
#include "cuda/delta_rule/chunked/forward.cuh"

#include <type_traits>

#include "cuda/delta_rule/portable/input_pipeline.cuh"

namespace chunkwise::kernels::delta_rule::portable {
namespace {

template <class Element, int kKeys, bool kWithOutputs>
struct Memory {
  using T = Element;
  using Scheduler = SerialScheduler;
  static constexpr int kKeyTiles = kKeys;
  static constexpr int kValueTiles = 1;
  static constexpr bool kOutputs = kWithOutputs;
  static constexpr int kStages = kKeyTiles == 4 ? 1 : 2;
  static constexpr bool kScoresLate =
      kKeyTiles == 2;  ///< Two stages leave room for T or P, not both.

  ForwardStage<T, kKeyTiles, kValueTiles, kOutputs> stages[kStages];
  std::conditional_t<kScoresLate, CompactFactors<T>, Factors<T>> factors[1];
  BlockGates gates;
  Norms inverse_norms;
  ForwardUnits<T, 1, 1> units;
  InputPipeline<kStages> input_pipeline;
  SerialPipeline<1> inverse_pipeline, score_pipeline;
  Scheduler::Shared schedule;

  CW_DEVICE BlockGates& gates_of(int /*item*/) { return gates; }
  CW_DEVICE Norms& norms(int /*item*/) { return inverse_norms; }
};

template <class Memory>
struct Block : BlockAtWork<ForwardSweep, Memory> {
  using Base = BlockAtWork<ForwardSweep, Memory>;
  using Base::memory, Base::sweep, Base::work;

  Preparer<ForwardSweep> preparer{sweep, work};
  Carrier<Memory> carrier{sweep, work, memory, /*tile=*/0, {}};

  CW_DEVICE void start() { carrier.start(); }
  CW_DEVICE void store(const StoredState& to) const
    requires(Memory::kOutputs)
  {
    carrier.part().store(carrier.S, to);
  }
  CW_DEVICE void finish() const { carrier.finish(); }
  CW_DEVICE void load_stage(int chunk) const { producer().load_stage(chunk, chunk); }
  CW_DEVICE void drain_stage(int chunk) const {
    producer().drain_stage(chunk, producer().destination(chunk));
  }
  CW_DEVICE ForwardProducer<Memory> producer() const { return {sweep, work, memory}; }

  CW_DEVICE void compute(int chunk) {
    auto& in = memory.stages[memory.input_pipeline.slot(chunk)];
    const Kept& kept = sweep.checkpoints;
    const Solver<Memory> solver{sweep, memory};
    preparer.step(chunk, memory.gates, [&] {
      if constexpr (Memory::kOutputs) find_inverse_norms(memory.inverse_norms.q, in.Q);
      normalize_at_once(memory.inverse_norms.k, in.K);
    });
    solver.template invert</*kScores=*/Memory::kOutputs && !Memory::kScoresLate>(chunk);
    if (sweep.keeps_inverses(work)) {
      const StateKeeper keeper{kept.factors(work, chunk)};
      unrolled<2>([&](int t) { keeper.take(t, load(memory.factors[0].inverse[t])); });
    }
    sync_group();  // The factors are complete.
    const auto store_late_scores = [&] {
      if constexpr (Memory::kScoresLate && Memory::kOutputs) {
        sync_group();  // No warp still reads T.
        solver.score(chunk);
        sync_group();  // P is complete.
      }
    };
    const StateKeeper keeper{kept.data ? kept.state(work, chunk) : nullptr};
    carrier.step(chunk, chunk, keeper, [] {}, store_late_scores);
  }
};

}  // namespace

void launch_sweep(const ForwardSweep& sweep, void* stream) {
  with_key_tiles(sweep, [&]<class T, int kKeys>() {
    if (sweep.outputs) {
      launch_block<Block<Memory<T, kKeys, /*kWithOutputs=*/true>>>(sweep, stream);
    } else {
      launch_block<Block<Memory<T, kKeys, /*kWithOutputs=*/false>>>(sweep, stream);
    }
  });
}

}  // namespace chunkwise::kernels::delta_rule::portable
