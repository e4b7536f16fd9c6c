// A checked call of the delta rule, and the rungs that can run it.
#pragma once

#include "cuda/runtime/call.cuh"

namespace chunkwise::kernels::delta_rule {

/// DeltaRuleArgs as kernels see them.
struct Call : CommonCall {
  bool gated;
  bool normalize;
  Tokens beta, g, dbeta, dg;

  /// q or k if it is normalized, for AlignedCopy::copy_out().
  Tokens raw(const Tokens& tensor) const { return normalize ? tensor : Tokens{}; }

  /// The same call for `count` of the key heads, and their value heads.
  Call some_heads(std::int64_t first, std::int64_t count) const;
};

Kernels<Call> recurrent_kernels();

/// Their forward pass, if the call is_step().
Launches step(const Call& call);

namespace portable {
Kernels<Call> chunked_kernels();
}

namespace hopper {
Kernels<Call> chunked_kernels();
}

}  // namespace chunkwise::kernels::delta_rule
