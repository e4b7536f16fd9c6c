// What the chunked kernel is told.
#pragma once

#include <cstdint>

#include "cuda/io/serial_sums.cuh"
#include "cuda/retention/call.cuh"
#include "cuda/sweep/sweep.cuh"

namespace chunkwise::kernels::retention::CW_RUNG {

/// A block holds this many tiles of a state's columns, and up to four of its rows.
inline constexpr int kValueTiles = kHopper ? 2 : 1;

/// Keys longer than 256 take two blocks, and each finds a part of the output.
constexpr BlockShape block_for(std::int64_t key_width) {
  return {key_tiles_for(key_width), kValueTiles};
}

/// The sweep of cuda/recurrent/linear.cuh, a chunk at a time.
struct ChunkedSweep : CommonSweep {
  TileLoader query, key, value;
  TileLoader out;
  SerialSums sums;  ///< Of its parts, one for each key slice.
  float scale;
};

void launch_sweep(const ChunkedSweep& sweep, void* stream);

#ifdef CW_HOPPER
/// The second sweep runs too if the first has_twin.
void launch_sweeps(const ChunkedSweep& sweep, const ChunkedSweep& twin, void* stream);
#endif

/// The attention map, on tensor cores. q and k must fit a TileLoader.
void write_map(const Call& call, const Tokens& q, const Tokens& k, void* stream);

}  // namespace chunkwise::kernels::retention::CW_RUNG
