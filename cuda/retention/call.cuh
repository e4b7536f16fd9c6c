// A checked call of retention, and the forms that can run it.
#pragma once

#include <array>
#include <utility>

#include "cuda/runtime/call.cuh"
#include "cuda/sweep/linear.cuh"

namespace chunkwise::kernels::retention {

using linear::Decays;
using linear::Roles;

/// RetentionArgs as kernels see them.
struct Call : CommonCall {
  Decays decays;
  Tokens attn;  ///< [B, H, T, T], so its "tokens" are heads and its "heads" are queries.

  /// `attn` as [B, T, H, T], so that its tokens are the queries, as in any other result.
  Tokens map_by_query() const {
    Tokens rows = attn;
    std::swap(rows.tokens, rows.heads);
    std::swap(rows.token_stride, rows.head_stride);
    return rows;
  }
};

/// The forward pass is one sweep. `t` has the tensors, as Tokens or AlignedCopy, under their names.
template <class Tensors>
auto output_sweep(const Tensors& t, const Call& call) {
  return Roles<decltype(t.q)>{t.q, t.k, t.v, t.o, call.h0, call.ht, false};
}

/// The backward pass is three.
template <class Tensors>
auto gradient_sweeps(const Tensors& t, const Call& call) {
  return std::array<Roles<decltype(t.q)>, 3>{{
      {t.d_o, t.v, t.k, t.dq, call.h0.transposed(), {}, false},  // (R7)
      {t.v, t.d_o, t.q, t.dk, call.dht.transposed(), {}, true},  // (R8)
      {t.k, t.q, t.d_o, t.dv, call.dht, call.dh0, true},         // (R9)
  }};
}

Kernels<Call> recurrent_kernels();

/// Their forward pass, if the call is_step().
Launches step(const Call& call);

namespace portable {
Kernels<Call> kernels_in(cuda::Form form);
}

namespace hopper {
Kernels<Call> kernels_in(cuda::Form form);
}

}  // namespace chunkwise::kernels::retention
