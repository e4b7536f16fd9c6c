// All that has been prepared for one chunk, in shared memory.
#pragma once

#include "cuda/channels/chunked/operands.cuh"

namespace chunkwise::kernels::channels::CW_RUNG {

/// A warpgroup sets some shared memory to zero.
CW_DEVICE void clear(auto& memory) {
  auto* const pieces = reinterpret_cast<Piece*>(&memory);
  constexpr int kBytes = sizeof memory;
  constexpr int kPieces = kBytes / sizeof(Piece);
  for (int i = thread_index() % kGroup; i < kPieces; i += kGroup) pieces[i] = Piece{};
}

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

  /// The scales are saved whole, with the fields that this family or type never writes. A block
  /// clears them as it starts, so that the saved bytes are the same in every run.
  CW_DEVICE void clear_scales() {
    clear(scales);
    clear(of_keys);
    fence_async();
  }
};

}  // namespace chunkwise::kernels::channels::CW_RUNG
