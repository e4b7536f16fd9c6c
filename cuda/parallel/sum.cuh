// The parallel form: each token against every earlier one, or every later one.
//
//     out_i = sum over j of  weight(i, j) value_j,       with x = scale query_i'key_j
#pragma once

#include <cstdint>

#include "cuda/io/copies.cuh"
#include "cuda/runtime/call.cuh"
#include "cuda/sweep/decay.cuh"

namespace chunkwise::kernels::linear::inline CW_RUNG {

/// In Based's gradients, w and dz are those of the later token.
enum class Weight : std::uint8_t {
  decayed,  ///< x gamma^|i - j|. (R3)
  taylor,   ///< p = 1 + x + x^2 / 2, and backwards, w p. (B1), (B10)
  slope,    ///< scale (1 + x) (w left_i'right_j + dz). (B9)

  /// It has no values and no output, and writes w = 1 / z and dz. dz takes dO'o as the mean of
  /// left_i'right_j under the weights p, in float32: a rounded o would leave a part of the values'
  /// mean in each of (B9)'s terms, the same for every j. (B8)
  numerator,
};

/// Based's normalizer is z + this. (B1)
inline constexpr float kNormalizerEpsilon = 1e-6f;

struct ParallelSum {
  Tokens query, key, value, out;  ///< All must fit a TileLoader.
  bool backwards;                 ///< Whether j runs over the later tokens.
  Weight weight;
  Sequences sequences;
  float scale;

  Decay decay{};           ///< For Weight::decayed.
  bool normalize = false;  ///< For Weight::taylor: whether to divide by the sum of the weights.
  Tokens z{};              ///< Where to write that sum, if anywhere.
  Tokens left{}, right{};  ///< For Weight::slope and Weight::numerator.
  Tokens weights{};        ///< w. One if absent.
  Tokens dz{};             ///< Zero if absent.
  Tokens callers_dz{};     ///< What Weight::numerator adds to dz.
};

void launch_parallel(const ParallelSum& sum, void* stream);

/// Throws unless launch_parallel() can take the call's tokens and heads.
void check_parallel_blocks(const CommonCall& call);

}  // namespace chunkwise::kernels::linear::inline CW_RUNG
