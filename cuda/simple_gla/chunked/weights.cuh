// A chunk's decays, under the names of sweep/linear_chunk.cuh.
#pragma once

#include "cuda/sweep/chunk_decays.cuh"
#include "cuda/sweep/linear_chunk.cuh"

namespace chunkwise::kernels::simple_gla::CW_RUNG {

struct Weights {
  const Vector& read;
  const Vector& write;
  float whole;

  /// In a backward sweep y and f change places.
  CW_DEVICE static Weights of(const ChunkDecays& decays, bool backward) {
    return {backward ? decays.f : decays.scale_y, backward ? decays.scale_y : decays.f,
            decays.y_last()};
  }
};

}  // namespace chunkwise::kernels::simple_gla::CW_RUNG
