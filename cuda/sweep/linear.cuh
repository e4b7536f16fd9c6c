// Linear attention with a constant decay, which retention is and Based becomes on its features.
//
// One sweep serves for the output and for every gradient: the tensors only change roles.
//
//     forwards    S <- gamma S + key value'                 out = scale S' query     (R1), (R2)
//     backwards   S <- S + scale key value'                 out = S' query           (R8), (R9)
//                 and after the output, S <- gamma S
#pragma once

#include <cmath>
#include <cstdint>

#include "cuda/runtime/call.cuh"
#include "cuda/schedule/split.cuh"

namespace chunkwise::kernels::linear {

/// The logarithm of each head's gamma: the caller's, RetNet's, or 0.
struct Decays {
  const float* given = nullptr;
  std::int64_t stride = 0;
  bool retnet = false;

  /// From head 20 on, RetNet's gamma itself would round to 1.
  CW_DEVICE float log(std::int64_t head) const {
    if (retnet) return std::log1p(-std::exp2(-5.0f - static_cast<float>(head)));
    return given ? given[head * stride] : 0.0f;
  }
};

/// The tensors of one sweep, by their roles.
template <class Tensor>
struct Roles {
  Tensor query, key, value, out;
  States start, finish;
  bool backwards;
};

/// The largest key that the token-by-token sweep takes.
inline constexpr int kLargestKey = 512;

struct RecurrentSweep : Roles<Tokens> {
  Sequences sequences;
  Decays decays;
  float scale;
  bool add = false;  ///< Whether to add to `out`.
};

/// Token by token, in float32.
void launch_recurrent(const RecurrentSweep& sweep, void* stream);

/// Throws unless launch_recurrent() can take the call's sequences and heads with values this wide.
void check_recurrent_blocks(const CommonCall& call, std::int64_t width);

/// link_segments() for segments whose Phi is a power of gamma. `carries.linked` is dense. (R10)
void link_decayed(const Split& split, const Carries& carries, const Decays& decays, int heads,
                  void* stream);

}  // namespace chunkwise::kernels::linear
