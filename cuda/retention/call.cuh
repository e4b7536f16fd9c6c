// A checked call of retention, and the forms that can run it.
#pragma once

#include <utility>

#include "cuda/recurrent/linear.cuh"
#include "cuda/runtime/call.cuh"

namespace chunkwise::kernels::retention {

using linear::gradient_sweeps, linear::output_sweep, linear::SweepTensors;

/// RetentionArgs as kernels see them.
struct Call : CommonCall {
  Decay decay;
  Tokens attn;  ///< [B, H, T, T], so its "tokens" are heads and its "heads" are queries.

  /// `attn` as [B, T, H, T], so that its tokens are the queries, as in any other result.
  Tokens map_by_query() const {
    Tokens rows = attn;
    std::swap(rows.tokens, rows.heads);
    std::swap(rows.token_stride, rows.head_stride);
    return rows;
  }
};

Kernels<Call> recurrent_kernels(cuda::Form form);

namespace portable {
Kernels<Call> kernels_in(cuda::Form form);
}

namespace hopper {
Kernels<Call> kernels_in(cuda::Form form);
}

}  // namespace chunkwise::kernels::retention
