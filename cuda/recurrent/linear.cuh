// Linear attention with a decay, token by token in float32. Retention and simple GLA are this, and
// Based becomes it on its features. The labels are those of docs/retention.md.
//
// One sweep serves for the output and for the gradients of q, k and v. Only its tensors change:
//
//     forwards    S <- gamma S + key value'                 out = scale S' query     (R1), (R2)
//     backwards   S <- S + scale key value'                 out = S' query           (R8), (R9)
//                 and after the output, S <- gamma S
#pragma once

#include <array>
#include <cstdint>

#include "cuda/runtime/call.cuh"
#include "cuda/sweep/decay.cuh"

namespace chunkwise::kernels::linear {

/// What stands for each of those letters in one sweep.
template <class Tensor>
struct SweepTensors {
  Tensor query, key, value, out;
  States start, finish;
  bool backwards = false;
};

/// The forward pass is one sweep. `t` has q, k, v and the rest, as Tokens or as AlignedCopy.
template <class Tensors>
auto output_sweep(const Tensors& t, const CommonCall& call) {
  return SweepTensors<decltype(t.q)>{t.q, t.k, t.v, t.o, call.h0, call.ht};
}

/// The backward pass is three.
template <class Tensors>
auto gradient_sweeps(const Tensors& t, const CommonCall& call) {
  using Sweep = SweepTensors<decltype(t.q)>;
  return std::array{
      Sweep{t.d_o, t.v, t.k, t.dq, call.h0.transposed(), {}},                       // (R7)
      Sweep{t.v, t.d_o, t.q, t.dk, call.dht.transposed(), {}, /*backwards=*/true},  // (R8)
      Sweep{t.k, t.q, t.d_o, t.dv, call.dht, call.dh0, /*backwards=*/true},         // (R9)
  };
}

/// The largest key that the sweep takes.
inline constexpr int kLargestKey = 512;

/// `out` has a head for each state. If an input has fewer, each of its heads serves a group.
struct RecurrentSweep : SweepTensors<Tokens> {
  Sequences sequences;
  Decay decay;
  float scale;
  bool add = false;  ///< Whether to add to `out`.
};

void launch_recurrent(const RecurrentSweep& sweep, void* stream);

/// Throws unless launch_recurrent() can take the call's sequences and heads with values this wide.
void check_recurrent_blocks(const CommonCall& call, std::int64_t width);

/// The forward pass of a call that is_step().
Launches step(const CommonCall& call, const Decay& decay);

}  // namespace chunkwise::kernels::linear
