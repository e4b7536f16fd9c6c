// Chooses a call's rung and form, and checks that the GPU and the caller's buffers can take it.
#pragma once

#include <cstdint>
#include <functional>

#include "chunkwise/cuda.hpp"
#include "cuda/runtime/workspace.hpp"
#include "cuda/tile/runtime.hpp"

namespace chunkwise::kernels {

/// The most tokens of a sequence for which a decode kernel is faster than a chunk.
inline constexpr int kStepTokens = 8;

/// What the choice of kernels depends on.
struct Workload {
  DType dtype;
  std::int64_t B;
  std::int64_t T;
  std::int64_t packed_sequences;  ///< 0 for a dense batch.
  const char* not_chunked;        ///< Why that form cannot run the call, or null if it can.
  const char* not_parallel;
  bool has_step = false;        ///< Whether there is a decode kernel for it.
  std::int64_t slot_bytes = 0;  ///< Of one slot of its pool, or 0 if it has none.
  bool writes_every_token = false;
  std::int64_t states = 0;         ///< One for each sequence and head.
  std::int64_t state_entries = 0;  ///< Of each.
};

/// Checks the options, and replaces each `automatic` by a choice.
cuda::Options resolve(cuda::Options options, const Workload& workload, const tile::Gpu& gpu);

/// Takes a pass's memory from the arenas, and returns its launches.
using Prepare = std::function<Launches(Arenas&)>;

/// Runs a pass, unless a buffer is too small or misaligned.
void execute(const Prepare& pass, const cuda::Resources& resources);

/// Throws unless every chunk can be named in 32 bits, as TMA needs.
void check_tokens(std::int64_t B, std::int64_t T);

/// Throws unless one launch can have this many blocks.
void check_blocks(std::int64_t blocks);

}  // namespace chunkwise::kernels
