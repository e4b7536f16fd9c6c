// What IPLR's chunked kernel is told.
#pragma once

#include "cuda/common/affine.cuh"
#include "cuda/common/copies.cuh"
#include "cuda/iplr/call.cuh"

namespace chunkwise::kernels::iplr::CW_RUNG {

/// The sweep of call.cuh.
struct ChunkedSweep : Grid {
  ChunkMap query, key, value, a, b, u;
  ChunkMap out;  ///< With a head for each part: head * key_slices + the block's key slice.
  Way way;
  bool writes_out;
  bool writes_u;
};

void launch_chunked(const ChunkedSweep& sweep, DType dtype, BlockShape shape, void* stream);

}  // namespace chunkwise::kernels::iplr::CW_RUNG
