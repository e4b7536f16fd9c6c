// IPLR's roles side by side, and how they divide an SM's threads, registers and shared memory.
#define CW_HOLD_THREAD_INDEX

#include "cuda/iplr/chunked/roles.cuh"
#include "cuda/sweep/hopper/block.cuh"
#include "cuda/sweep/stops.cuh"

namespace chunkwise::kernels::iplr::hopper {
namespace {

struct Budget {
  int solvers;  ///< Two take alternate chunks.
  int carrier_registers;
  int solver_registers;
  int stages;
};

constexpr Budget budget_for(int key_tiles) {
  if (key_tiles == 1) return {2, 168, 160, 4};
  if (key_tiles == 2) return {1, 184, 120, 2};
  return {1, 240, 160, 1};
}

template <class Element, int kKeys, int kValues>
struct Memory {
  using T = Element;
  using Scheduler = SerialScheduler;
  static constexpr int kKeyTiles = kKeys;
  static constexpr int kCarriers = kValues;  ///< One for each tile of the state's columns.
  static constexpr Budget kBudget = budget_for(kKeyTiles);

  struct Factors {
    union {
      Inverse<T> inverse;
      OutputScores<T> output;  ///< In a sweep that does not solve.
    };
    SharedTile<T> AK;
  };

  Stage<T, kKeyTiles, kCarriers> stages[kBudget.stages];
  Factors factors[2];
  OutputScores<T> shared_output;  ///< In a sweep that solves, there is room for only one chunk's.
  FactorUnits<T> factor_units[2];
  SharedUnit<T> U_units[kCarriers][2];  ///< For even and odd steps.
  Pipeline<kBudget.stages> input_pipeline;
  Pipeline<2> factor_pipeline;
  Scheduler::Shared schedule;

  CW_DEVICE auto pipelines() { return std::tie(input_pipeline, factor_pipeline); }

  CW_DEVICE auto& stage_at(int step) { return stages[input_pipeline.slot(step)]; }
  CW_DEVICE auto& inverse(int step) { return factors[Pipeline<2>::slot(step)].inverse; }
  CW_DEVICE auto& AK(int step) { return factors[Pipeline<2>::slot(step)].AK; }
  CW_DEVICE auto& output_scores(int step, const Direction& direction) {
    return direction.solves ? shared_output : factors[Pipeline<2>::slot(step)].output;
  }
};

template <class Memory>
struct Block : BlockAtWork<ChunkedSweep, Memory> {
  using Base = BlockAtWork<ChunkedSweep, Memory>;
  using Base::memory, Base::steps, Base::sweep, Base::work;

  struct Carriers : Role<Memory::kCarriers, Memory::kBudget.carrier_registers> {};
  struct Solvers : Role<Memory::kBudget.solvers, Memory::kBudget.solver_registers> {};
  struct Producer : Role<1, 24> {};
  using Roles = RoleList<Carriers, Solvers, Producer>;

  CW_DEVICE static void set_up(const ChunkedSweep& /*sweep*/, Memory& memory) {
    if (thread_index() != 0) return;
    memory.input_pipeline.init(/*producers=*/1, /*consumers=*/Memory::kCarriers * kGroup);
    memory.factor_pipeline.init(/*producers=*/kGroup, /*consumers=*/Memory::kCarriers * kGroup);
  }

  CW_DEVICE void play(Producer /*role*/, int /*index*/) const {
    if (warp_role() == 0 && elect_one()) {
      producer_loop(memory.input_pipeline, steps(), TileProducer<Memory>{sweep, work, memory});
    }
  }

  CW_DEVICE void play(Carriers /*role*/, int tile) const {
    Carrier<Memory> carrier{sweep, work, memory, tile, {}};
    carrier.start();
    Stops stops(sweep, work);
    int step = 0;
    do {
      for (; step < stops.step(); ++step) {
        auto& in = memory.stage_at(step);
        carrier.finish_step(step, in, carrier.find_u(step, in, [] {}));
      }
      carrier.write_state(stops.state());
    } while (stops.next());
  }

  CW_DEVICE void play(Solvers /*role*/, int first_step) const {
    const Solver<Memory> solver{sweep, work, memory};
    for (int step = first_step; step < steps(); step += Solvers::kGroups) {
      memory.input_pipeline.wait_full(step);
      memory.factor_pipeline.wait_free(step);
      const auto& in = memory.stage_at(step);
      if (sweep.direction.solves) {
        solver.invert(step, in);
        solver.score_solve(step, in);
      }
      if (sweep.writes_out) {
        solver.score_output(step, in, [&] {
          if (sweep.direction.solves && step > 0) memory.factor_pipeline.wait_released(step - 1);
        });
      }
      fence_async();
      memory.factor_pipeline.fill(step);
    }
  }
};

}  // namespace

void launch_sweeps(const ChunkedSweep& sweep, const ChunkedSweep& twin, void* stream) {
  with_key_tiles(sweep, [&]<class T, int kKeys>() {
    launch_twins<Block<Memory<T, kKeys, kValueTilesBeside<kKeys>>>>(sweep, twin, stream);
  });
}

void launch_sweep(const ChunkedSweep& sweep, void* stream) { launch_sweeps(sweep, sweep, stream); }

}  // namespace chunkwise::kernels::iplr::hopper
