// A checked call of PaTH attention. The labels are those of docs/path.md.
#pragma once

#include "cuda/runtime/call.cuh"

namespace chunkwise::kernels::path {

/// The largest K and V.
inline constexpr int kLargest = 128;

/// PathArgs as kernels see them. Shape::HV counts the query heads.
struct Call : CommonCall {
  Tokens w, beta, g;
  Tokens k_cache, g_cache;
  Tokens dw, dbeta, dg;

  bool gated() const { return g.width > 0; }
};

Kernels<Call> recurrent_kernels(cuda::Form form);

namespace portable {
Kernels<Call> kernels_in(cuda::Form form);
}

namespace hopper {
Kernels<Call> kernels_in(cuda::Form form);
}

}  // namespace chunkwise::kernels::path
