// The first step of either tensor-core form's backward pass: back through the division by z.
#pragma once

#include "cuda/based/call.cuh"
#include "cuda/common/staged.cuh"

namespace chunkwise::kernels::based::CW_RUNG {

/// The gradients of sum p v and of z. (B8)
struct Numerator {
  Tokens N;   ///< It fits a ChunkMap.
  Tokens dz;  ///< Zero if absent.

  /// Without `use_norm` they are the caller's. With it they are in the workspace: a forward pass
  /// must first put o in N's place and z in dz's, and divide() then replaces both.
  Numerator(const Call& call, const Staged& d_o, Arena& workspace);

  void divide(const Call& call, const Staged& d_o, void* stream) const;
};

}  // namespace chunkwise::kernels::based::CW_RUNG
