// IPLR's roles side by side, and how they divide an SM's threads, registers and shared memory.
#include "cuda/iplr/chunked/roles.cuh"
#include "cuda/tile/launch.cuh"
#include "cuda/tile/pipeline.cuh"

namespace chunkwise::kernels::iplr::hopper {
namespace {

struct Budget {
  int solvers;  ///< They take turns.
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
  WarpMaxAbs inverse_max_abs[2];
  float inverse_unit[2];
  Pipeline<kBudget.stages> input_pipeline;
  Pipeline<2> factor_pipeline;
  Work work;

  CW_DEVICE auto& stage_at(int step) { return stages[input_pipeline.slot(step)]; }
  CW_DEVICE auto& inverse(int step) { return factors[Pipeline<2>::slot(step)].inverse; }
  CW_DEVICE auto& AK(int step) { return factors[Pipeline<2>::slot(step)].AK; }
  CW_DEVICE auto& output_scores(int step, const Direction& direction) {
    return direction.solves ? shared_output : factors[Pipeline<2>::slot(step)].output;
  }
};

template <class Memory>
struct Chunked {
  static constexpr int kWorkers = Memory::kCarriers + Memory::kBudget.solvers;
  static constexpr int kThreads = (kWorkers + 1) * kGroup;
  static constexpr int kBlocksPerSm = 1;
  using Shared = Memory;

  ChunkedSweep sweep;

  CW_DEVICE void run(Shared& memory) const {
    if (thread_index() == 0) {
      memory.input_pipeline.init(1, Memory::kCarriers * kGroup);
      memory.factor_pipeline.init(kGroup, Memory::kCarriers * kGroup);
    }
    if (!take_work(sweep, memory.work)) return;

    const int group = group_index();
    if (group < Memory::kCarriers) {
      set_registers<Chunked, Memory::kBudget.carrier_registers>();
      carry(memory, group);
    } else if (group < kWorkers) {
      set_registers<Chunked, Memory::kBudget.solver_registers>();
      solve(memory, group - Memory::kCarriers);
    } else {
      set_registers<Chunked, 24>();
      if (warp_role() == 0 && elect_one()) {
        producer_loop(memory.input_pipeline, memory.work.segment.chunks(),
                      Producer<Memory>{sweep, memory.work, memory});
      }
    }
  }

  CW_DEVICE void carry(Shared& memory, int tile) const {
    Carrier<Memory> carrier{sweep, memory, tile, {}};
    carrier.start();
    for (int step = 0; step < memory.work.segment.chunks(); ++step) {
      auto& in = memory.stage_at(step);
      carrier.go_through(step, in, carrier.find_u(step, in, [] {}));
    }
    carrier.finish();
  }

  CW_DEVICE void solve(Shared& memory, int first_step) const {
    const Solver<Memory> solver{sweep, memory};
    for (int step = first_step; step < memory.work.segment.chunks();
         step += Memory::kBudget.solvers) {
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

void launch_chunked(const ChunkedSweep& sweep, DType dtype, BlockShape shape, void* stream) {
  with_kernel_shape(dtype, shape, [&]<class T, int kKeys, int kValues>() {
    launch(Chunked<Memory<T, kKeys, kValues>>{sweep}, sweep.blocks(), stream);
  });
}

}  // namespace chunkwise::kernels::iplr::hopper
