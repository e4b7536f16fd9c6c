// How a block of the backward kernel divides an SM's threads, registers and shared memory.
#pragma once

#include "cuda/delta_rule/chunked/backward.cuh"
#include "cuda/delta_rule/hopper/input_pipeline.cuh"
#include "cuda/schedule/scheduler.cuh"

namespace chunkwise::kernels::delta_rule::hopper {

template <class Element, int kKeys, int kValues, bool kWithGradients>
struct BackwardMemory {
  using T = Element;
  using Tile = SharedTile<T>;
  using Scheduler = SerialScheduler;
  static constexpr int kKeyTiles = kKeys;
  static constexpr int kValueTiles = kValues;
  static constexpr bool kGradients = kWithGradients;  ///< If not, it only carries E.

  // Two workers and the producer. A state of one tile has work for one, so two blocks share an SM.
  static constexpr int kWorkers = kKeyTiles == 1 ? 1 : 2;
  static constexpr int kBlocksPerSm = 2 / kWorkers;
  static constexpr int kWorkerRegisters = kWorkers == 1 ? 216 : 232;
  static constexpr int kProducerRegisters = 40;

  static constexpr int kStages = kKeyTiles == 4 ? 1 : 2;

  /// Who normalizes q and k. With one stage the workers do, or they would only wait for the
  /// producer, which is slower at it.
  static constexpr bool kWorkersNormalize = kStages == 1;
  static constexpr int kNormalizers = kWorkersNormalize ? kWorkers * kGroup : kTile;

  /// In use from a chunk's first product to its last.
  struct Stage {
    Tile Q[kKeyTiles];  ///< dQ overwrites it.
    Tile K[kKeyTiles];  ///< dK overwrites it.
    Tile dO[kValueTiles];
  };

  /// Each warp's or worker's share of dbeta and of the GateTerms.
  struct Sums {
    Vector dbeta[4 * kValueTiles];
    Vector from_token[kWorkers], after_token[kWorkers];
    Vector columns[4 * kWorkers];
    float whole_chunk[4 * kWorkers];
  };

  /// In use only in the middle of a chunk, so one buffer is enough: the next loads meanwhile.
  struct Middle {
    Tile S[kValueTiles][kKeyTiles];  ///< Transposed.
    Tile V[kValueTiles];             ///< U overwrites it.
    Tile inverse;                    ///< T's first term.
    Tile dV[kValueTiles];            ///< Until they are found, the first holds T's second term.
  };

  Stage stages[kStages];
  Middle middle;
  Tile E[kValueTiles][kKeyTiles];  ///< Transposed: the workers' registers, in 16 bits.
  Tile scores[2];                  ///< P and -A, and later D * dP and M. P and dP have the scale.
  BlockGates gates[kStages];
  BackwardUnits<T, kWorkers, kValueTiles> units;
  Norms inverse_norms[kStages];
  Norms along[kWorkers];  ///< Each worker's share of x'dx.
  Sums sums;              ///< Handed over with `middle`.
  InputPipeline<kStages> input_pipeline;
  Pipeline<1> middle_pipeline;
  Scheduler::Shared schedule;

  CW_DEVICE auto pipelines() { return std::tie(input_pipeline, middle_pipeline); }
};

}  // namespace chunkwise::kernels::delta_rule::hopper
