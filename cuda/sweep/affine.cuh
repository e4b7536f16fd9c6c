// What the chunked sweeps share whose steps multiply the state by a matrix: the delta rule's and
// IPLR's. When a sequence is split, each segment has a Phi to find as well as a Psi. (D16), (I13)
#pragma once

#include <cstdint>

#include "cuda/schedule/scheduler.cuh"
#include "cuda/sweep/state_tiles.cuh"

namespace chunkwise::kernels::inline CW_RUNG {

/// The part of the state that a block holds, in tiles: up to 256 rows, and as many columns as fit.
struct BlockShape {
  int key_tiles;
  int value_tiles;

  int slices_of(std::int64_t columns) const {
    return static_cast<int>(divide_up(columns, kTile * value_tiles));
  }
};

constexpr BlockShape block_shape(std::int64_t K) {
  if (K <= kTile) return {1, 1};
  return K <= 2 * kTile ? BlockShape{2, kHopper ? 2 : 1} : BlockShape{4, 1};
}

/// Calls f.operator()<T, kKeyTiles, kValueTiles>() for a call's type and shape.
template <class Function>
void with_kernel_shape(DType dtype, BlockShape shape, const Function& f) {
  with_type(dtype, [&]<class T>() {
    if (shape.key_tiles == 1) return f.template operator()<T, 1, 1>();
    if (shape.key_tiles == 2)
      return f.template operator()<T, 2, block_shape(2 * kTile).value_tiles>();
    return f.template operator()<T, 4, 1>();
  });
}

/// One carrier's tiles of the state.
///
/// A summary has extra slices past the last value channel. Those find columns of Phi: they start
/// from the identity, and their values load as zeros.
struct StatePart {
  const Scheduler& scheduler;
  const Work& work;
  int value_tiles;  ///< In the block.
  int tile;         ///< Which of them.

  CW_DEVICE bool finds_phi() const { return work.slice >= scheduler.slices - scheduler.phi_slices; }

  template <int kKeyTiles>
  CW_DEVICE StateWindow window() const {
    const int slice = work.slice - (finds_phi() ? scheduler.slices - scheduler.phi_slices : 0);
    return {slice / scheduler.key_slices * value_tiles + tile,
            slice % scheduler.key_slices * kKeyTiles};
  }

  template <int kKeyTiles>
  CW_DEVICE void load(Accumulator (&S)[kKeyTiles]) const {
    if (finds_phi()) return load_identity(S, window<kKeyTiles>());
    load_state(S, scheduler.first_state(work), window<kKeyTiles>());
  }

  template <int kKeyTiles>
  CW_DEVICE void store(const Accumulator (&S)[kKeyTiles]) const {
    const State last = finds_phi() ? scheduler.carries.transitions.at(work.segment.slot, work.head)
                                   : scheduler.last_state(work);
    store_state(last, S, window<kKeyTiles>());
  }
};

/// The sweep that finds the maps of this one's segments.
template <class Sweep>
Sweep summary_of(Sweep sweep, BlockShape block) {
  sweep.summarize = true;
  sweep.phi_slices = block.slices_of(sweep.carries.transitions.first.K);
  sweep.slices += sweep.phi_slices;
  return sweep;
}

}  // namespace chunkwise::kernels::inline CW_RUNG
