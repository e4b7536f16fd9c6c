// The parallel form: each token against every earlier one, or every later one.
//
//     out_i = sum over j of  weight(i, j) value_j,       with x = scale query_i'key_j
#pragma once

#include <cstdint>

#include "cuda/common/copies.cuh"
#include "cuda/linear/sweep.cuh"

namespace chunkwise::kernels::linear::inline CW_RUNG {

enum class Weight : std::uint8_t {
  decayed,  ///< x gamma^|i - j|. (R3)
  taylor,   ///< 1 + x + x^2 / 2. (B1)
  slope,    ///< scale (1 + x) (left_i'right_j + dz), with the dz of the later token. (B9)
};

/// Based's normalizer is z + this. (B1)
inline constexpr float kNormalizerEpsilon = 1e-6f;

struct ParallelSum {
  Tokens query, key, value, out;  ///< All must fit a ChunkMap.
  bool backwards;                 ///< Whether j runs over the later tokens.
  Weight weight;
  Sequences sequences;
  float scale;

  Decays decays{};         ///< For Weight::decayed.
  bool normalize = false;  ///< For Weight::taylor: whether to divide by the sum of the weights,
  Tokens z{};              ///< and where to write that sum, if anywhere.
  Tokens left{}, right{};  ///< For Weight::slope.
  Tokens dz{};             ///< Likewise, and zero if absent.
};

void launch_parallel(const ParallelSum& sum, void* stream);

/// Throws unless launch_parallel() can take the call's tokens and heads.
void check_parallel_blocks(const CommonCall& call);

}  // namespace chunkwise::kernels::linear::inline CW_RUNG
