// A checked call of retention, and the forms that can run it.
#pragma once

#include <array>
#include <utility>

#include "cuda/recurrent/linear.cuh"
#include "cuda/runtime/call.cuh"

namespace chunkwise::kernels::retention {

using linear::SweepTensors;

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

/// The forward pass is one sweep. `t` has q, k, v and the rest, as Tokens or as AlignedCopy.
template <class Tensors>
auto output_sweep(const Tensors& t, const Call& call) {
  return SweepTensors<decltype(t.q)>{t.q, t.k, t.v, t.o, call.h0, call.ht};
}

/// The backward pass is three.
template <class Tensors>
auto gradient_sweeps(const Tensors& t, const Call& call) {
  using Sweep = SweepTensors<decltype(t.q)>;
  return std::array{
      Sweep{t.d_o, t.v, t.k, t.dq, call.h0.transposed(), {}},                       // (R7)
      Sweep{t.v, t.d_o, t.q, t.dk, call.dht.transposed(), {}, /*backwards=*/true},  // (R8)
      Sweep{t.k, t.q, t.d_o, t.dv, call.dht, call.dh0, /*backwards=*/true},         // (R9)
  };
}

Kernels<Call> recurrent_kernels(cuda::Form form);

namespace portable {
Kernels<Call> kernels_in(cuda::Form form);
}

namespace hopper {
Kernels<Call> kernels_in(cuda::Form form);
}

}  // namespace chunkwise::kernels::retention
