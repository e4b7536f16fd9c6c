// A checked call of simple GLA, and the rungs that can run it.
#pragma once

#include <cstdint>

#include "cuda/runtime/call.cuh"
#include "cuda/sweep/decay.cuh"

namespace chunkwise::kernels::simple_gla {

/// SimpleGlaArgs as kernels see them.
struct Call : CommonCall {
  Decay decay;
  Tokens dg;

  /// The same call for `count` of the key heads, and their value heads.
  Call some_heads(std::int64_t first, std::int64_t count) const {
    Call part = *this;
    part.keep_heads(first, count, {&part.decay.g, &part.dg});
    return part;
  }
};

Kernels<Call> recurrent_kernels(cuda::Form form);

namespace portable {
Kernels<Call> kernels_in(cuda::Form form);
}

namespace hopper {
Kernels<Call> kernels_in(cuda::Form form);
}

}  // namespace chunkwise::kernels::simple_gla
