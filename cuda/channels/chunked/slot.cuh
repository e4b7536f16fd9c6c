// All that has been prepared for one chunk, in shared memory.
#pragma once

#include "cuda/channels/chunked/operands.cuh"

namespace chunkwise::kernels::channels::CW_RUNG {

template <class L>
struct Slot {
  using T = L::T;

  /// What lies where the factors will.
  struct Scratch {
    GateTile<T> first_gates;
    SharedTile<T> writers[L::kWriters];
  };

  KeyTiles<L, T> operands[L::kTilesAtOnce];
  union {
    SharedTile<T> factors[FactorTiles<L>::kCount];
    Scratch scratch;
  };
  FactorScales scales;
  OperandScales<L, T> of_keys[L::kKeyTiles];
  Vector beta;
  RunTotals totals;
  Vector run_decays[kRuns];
  SharedUnit<T> factor_units[FactorTiles<L>::kCount];
  SharedUnit<T> state_unit[L::kGroups], x_unit[L::kGroups], solution_unit[L::kGroups];

  CW_DEVICE float unit(int factor) const { return kNeedsUnits<T> ? scales.units[factor] : 1.0f; }
};

}  // namespace chunkwise::kernels::channels::CW_RUNG
