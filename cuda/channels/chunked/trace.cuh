// How a sweep's warpgroup writes its Trace.
#pragma once

#include <type_traits>

#include "cuda/channels/chunked/arguments.cuh"

namespace chunkwise::kernels::channels::CW_RUNG {

/// On Hopper, tiles leave by TMA from here: the state's and then U or Z, or in a sweep that is fed,
/// all at once. On the portable rung they go straight from registers.
template <class L>
using Leaving =
    std::conditional_t<kHopper, SharedTile<typename L::T>[L::kTilesAtOnce + int{L::kFed}], char>;

template <class L>
struct TraceWriter {
  using T = L::T;
  static constexpr int kAtOnce = L::kTilesAtOnce;

  const Trace& trace;
  Leaving<L>& leaving;
  const ChunkAt& chunk;
  int value_tile;

  /// `count` tiles of the state, from that tile of keys on.
  CW_DEVICE void keep_state(int key_tile, const Operand<T> (&tiles)[kAtOnce], int count,
                            float unit) const {
    if (!trace.tiles.data) return;
    keep</*kTransposed=*/false>(trace.state(chunk, value_tile) + key_tile, tiles, count);
    if (kNeedsUnits<T> && thread_index() % kGroup < count) {
      trace.units_of(chunk, value_tile, key_tile + lane()).state = unit;
    }
  }

  /// U or Z, which then has a row for each token.
  CW_DEVICE void keep_solution(const Operand<T>& tile, float unit) const {
    if (!trace.tiles.data) return;
    keep</*kTransposed=*/true>(trace.solution(chunk, value_tile), alone(tile), 1);
    if (kNeedsUnits<T> && thread_index() % kGroup == 0) {
      trace.units_of(chunk, value_tile, 0).solution = unit;
    }
  }

  /// For the producer of a sweep that is fed, once both of those have been called.
  CW_DEVICE void store_all() const {
    if (!trace.tiles.data) return;
    put(trace.state(chunk, value_tile), leaving, trace.key_tiles * sizeof(Image));
    put(trace.solution(chunk, value_tile), &leaving[kAtOnce], sizeof(Image));
  }

  /// Only U and Z are transposed.
  template <bool kTransposed, int kCount>
  CW_DEVICE void keep(Image* images, const Operand<T> (&tiles)[kCount], int count) const {
    if constexpr (L::kFed) {
      constexpr int kFirst = kTransposed ? kAtOnce : 0;
      unrolled<kCount>([&](int i) { store<kTransposed>(leaving[kFirst + i], tiles[i]); });
    } else if constexpr (kHopper) {
      if (is_storer()) wait_for_stores();
      sync_group();  // The tiles before have left.
      unrolled<kCount>([&](int i) { store<kTransposed>(leaving[i], tiles[i]); });
      fence_async();
      sync_group();  // These are complete.
      if (is_storer()) put(images, leaving, count * sizeof(Image));
    } else {
      unrolled<4 * kCount>([&](int n) {
        if (n / 4 >= count) return;
        store_block<kTransposed>(images[n / 4], warp_in_group(), n % 4,
                                 &tiles[n / 4].pair[4 * (n % 4)]);
      });
    }
  }
};

}  // namespace chunkwise::kernels::channels::CW_RUNG
