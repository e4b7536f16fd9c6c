// What the two chunked kernels are told. Each sweeps through the chunks of a segment, for one value
// head and one slice of its value channels.
#pragma once

#include <cstddef>
#include <cstdint>

#include "cuda/io/copies.cuh"
#include "cuda/sweep/affine.cuh"

namespace chunkwise::kernels::delta_rule::CW_RUNG {

/// What a forward sweep keeps of each chunk for a backward one: the state before the chunk and the
/// two terms of the inverse T, in 16 bits, as images of their shared tiles.
struct Checkpoints {
  static constexpr std::int64_t kTileBytes = sizeof(SharedTile<bf16>);
  static constexpr std::int64_t kInverseBytes = 2 * kTileBytes;

  std::byte* data = nullptr;  ///< Null if nothing is kept.
  std::int64_t heads = 0;
  std::int64_t slice_bytes = 0;  ///< Of one block's part of a state.
  std::int64_t head_bytes = 0;   ///< Of T and all slices.

  CW_DEVICE std::byte* inverse(const Work& work, int chunk) const {
    return data + ((work.segment.first_chunk + chunk) * heads + work.head) * head_bytes;
  }

  CW_DEVICE std::byte* state(const Work& work, int chunk) const {
    return inverse(work, chunk) + kInverseBytes + work.slice * slice_bytes;
  }
};

struct Sweep : Scheduler {
  TileLoader q, k, v;
  Tokens beta, g;
  Checkpoints checkpoints;
  float scale;
  bool gated;
  bool normalize;
};

struct ForwardSweep : Sweep {
  TileLoader o;
  States mirrored;  ///< Where a summary also writes Phi', for a backward sweep.

  /// All of a head's slices find the same T.
  CW_DEVICE bool keeps_inverses(const Work& work) const {
    return checkpoints.data != nullptr && work.slice == 0;
  }
};

/// A block knows only its own part of dq, dk, dbeta and dg, so these have a head for each block.
struct BackwardSweep : Sweep {
  TileLoader d_o, dq, dk, dv;
  Tokens dbeta, dg;

  CW_DEVICE int part(const Work& work) const { return work.head * slices + work.slice; }
};

/// Whether the backward kernel takes dq and dk through the normalization itself. It must have whole
/// rows of them at once.
constexpr bool finishes_norms(BlockShape shape) { return kHopper && shape.key_tiles <= 2; }

/// Without `outputs`, a forward sweep only carries the state, and needs neither q nor o.
void launch_forward(const ForwardSweep& sweep, bool outputs, DType dtype, BlockShape shape,
                    void* stream);

void launch_backward(const BackwardSweep& sweep, DType dtype, BlockShape shape, void* stream);

}  // namespace chunkwise::kernels::delta_rule::CW_RUNG
