// How a block of the forward kernel divides an SM's threads, registers and shared memory.
#pragma once

#include <type_traits>

#include "cuda/delta_rule/chunked/forward.cuh"
#include "cuda/delta_rule/hopper/input_pipeline.cuh"
#include "cuda/schedule/scheduler.cuh"

namespace chunkwise::kernels::delta_rule::hopper {

struct ForwardBudget {
  int carrier_registers;  ///< 32 for each tile of the state, 96 for products, and 32 for the rest.
  int solver_registers;
  int stages;
  int factor_slots;
  int checkpoint_tiles;  ///< How many of a carrier's tiles can be on their way out at once.
};

/// A sweep without outputs has neither Q nor P, and so has room for more of the rest.
constexpr ForwardBudget forward_budget(BlockShape block, bool outputs) {
  if (block.key_tiles == 1 && outputs) return {176, 136, 4, 4, 1};
  if (block.key_tiles == 1) return {168, 136, 6, 4, 1};
  if (block.key_tiles == 4) return {256, 112, 2, 2, outputs ? 2 : 4};
  if (block.value_tiles == 1) return {192, 136, 4, 2, 1};
  if (outputs) return {192, 96, 3, 2, 1};
  return {168, 128, 4, 3, 2};
}

template <class Element, int kKeys, int kValues, bool kWithOutputs>
struct ForwardMemory {
  using T = Element;
  using Tile = SharedTile<T>;
  using Scheduler = OverlappingScheduler<4 * kGroup>;
  static constexpr int kKeyTiles = kKeys;
  static constexpr int kValueTiles = kValues;
  static constexpr bool kOutputs = kWithOutputs;

  // Four warpgroups: a carrier for each value tile, solvers that take turns, and the producer.
  static constexpr int kCarriers = kValueTiles;
  static constexpr int kSolvers = 3 - kCarriers;

  /// A lone solver has no time for P, so the two carriers take turns at it.
  static constexpr bool kCarriersScore = kOutputs && kSolvers == 1;

  /// Whichever role there are two of has the time to normalize. The producer would be too slow.
  static constexpr bool kCarriersNormalize = kCarriers == 2;
  static constexpr int kNormalizers = (kCarriersNormalize ? 2 : 1) * kGroup;  ///< Of one chunk.

  static constexpr ForwardBudget kBudget = forward_budget({kKeyTiles, kValueTiles}, kOutputs);
  static constexpr int kCarrierRegisters = kBudget.carrier_registers;
  static constexpr int kSolverRegisters = kBudget.solver_registers;
  static constexpr int kProducerRegisters =
      512 - kCarriers * kCarrierRegisters - kSolvers * kSolverRegisters;
  static constexpr int kStages = kBudget.stages;
  static constexpr int kFactorSlots = kBudget.factor_slots;
  static_assert(kStages % kSolvers == 0 && kFactorSlots % kSolvers == 0,
                "a solver must see every phase of the barriers that it waits on");

  /// A read from global memory takes about as long as a small chunk, so idle warps take turns at
  /// the gates. Each has two slots of its own, and so sees every phase of their barriers.
  static constexpr int kGateWarps = kStages / 2;

  ForwardStage<T, kKeyTiles, kValueTiles, kOutputs> stages[kStages];
  std::conditional_t<kOutputs, Factors<T>, CompactFactors<T>> factors[kFactorSlots];
  Tile checkpoint[kValueTiles][kBudget.checkpoint_tiles];  ///< For the StateKeeper.
  BlockGates gates[kStages];
  Destination destinations[kStages];  ///< The block may be at its next piece when O leaves.
  Norms inverse_norms[kStages];
  ForwardUnits<T, kFactorSlots, kCarriers, kOutputs> units;
  InputPipeline<kStages> input_pipeline;
  Pipeline<kFactorSlots> inverse_pipeline, score_pipeline;
  Scheduler::Shared schedule;

  CW_DEVICE BlockGates& gates_of(int item) { return gates[input_pipeline.slot(item)]; }
  CW_DEVICE Norms& norms(int item) { return inverse_norms[input_pipeline.slot(item)]; }
};

}  // namespace chunkwise::kernels::delta_rule::hopper
