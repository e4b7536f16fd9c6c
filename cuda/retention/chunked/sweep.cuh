// What the chunked kernel is told.
#pragma once

#include <cstdint>

#include "cuda/io/copies.cuh"
#include "cuda/retention/call.cuh"
#include "cuda/schedule/scheduler.cuh"

namespace chunkwise::kernels::retention::CW_RUNG {

/// A block holds this many tiles of a state's columns, and up to four of its rows.
inline constexpr int kValueTiles = kHopper ? 2 : 1;

constexpr int key_tiles_for(std::int64_t key_width) {
  if (key_width <= kTile) return 1;
  return key_width <= 2 * kTile ? 2 : 4;
}

/// Calls f.operator()<T, kKeyTiles>().
template <class Function>
void with_key_tiles(DType dtype, int key_tiles, const Function& f) {
  with_type(dtype, [&]<class T>() {
    if (key_tiles == 1) return f.template operator()<T, 1>();
    if (key_tiles == 2) return f.template operator()<T, 2>();
    return f.template operator()<T, 4>();
  });
}

/// Longer keys take two blocks, and each finds a part of the output.
constexpr int key_slices_for(std::int64_t key_width) { return key_width <= 4 * kTile ? 1 : 2; }

constexpr std::int64_t slices_for(std::int64_t key_width, std::int64_t value_width) {
  return key_slices_for(key_width) * divide_up(value_width, kValueTiles * kTile);
}

/// The sweep of cuda/sweep/linear.cuh. `carries.backward` says which way it goes.
struct ChunkedSweep : Scheduler {
  TileLoader query, key, value;
  TileLoader out;  ///< With a head for each part: head * key_slices + the block's key slice.
  Decays decays;
  float scale;
};

void launch_chunked(const ChunkedSweep& sweep, DType dtype, int key_tiles, void* stream);

/// The attention map, on tensor cores. q and k must fit a TileLoader.
void write_map(const Call& call, const Tokens& q, const Tokens& k, void* stream);

}  // namespace chunkwise::kernels::retention::CW_RUNG
