// Where a chunk lies in a token tensor.
#pragma once

#include "cuda/schedule/split.cuh"

namespace chunkwise::kernels {

/// The tokens of one chunk.
struct ChunkRows {
  int batch;
  int first;
  int count;  ///< 64, or fewer at the end of a sequence.
};

CW_DEVICE ChunkRows rows_of(const Segment& segment, int chunk) {
  const int before = chunk * kTile;
  return {segment.batch, segment.first_token + before, smaller(kTile, segment.tokens - before)};
}

}  // namespace chunkwise::kernels
