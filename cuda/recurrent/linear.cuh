// Linear attention with a decay, token by token in float32. Retention is this, and Based becomes it
// on its features. The labels are those of docs/retention.md.
//
// One sweep serves for the output and for the gradients of q, k and v. Only its tensors change:
//
//     forwards    S <- gamma S + key value'                 out = scale S' query     (R1), (R2)
//     backwards   S <- S + scale key value'                 out = S' query           (R8), (R9)
//                 and after the output, S <- gamma S
#pragma once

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
