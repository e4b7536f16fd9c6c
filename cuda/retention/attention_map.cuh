// The attention map, a tile for each block. The rungs differ only in how they find Q K'.
#pragma once

#include <cmath>
#include <cstdint>

#include "cuda/recurrent/dots.cuh"
#include "cuda/retention/call.cuh"
#include "cuda/tile/launch.cuh"

namespace chunkwise::kernels::retention {

/// `Scorer` has a Shared of its own, and find(dots, shared, queries, keys, head), which the whole
/// block calls.
template <class Scorer>
struct AttentionMap {
  static constexpr int kThreads = kGroup;
  static constexpr int kBlocksPerSm = 4;

  struct Shared {
    Scorer::Shared scorer;
    Dots dots;
    std::int64_t earliest[kTile];  ///< The first token that each query sees.
  };
  static_assert(sizeof(Shared) <= kPortableSharedBytes);

  Scorer scorer;
  Tokens attn;
  Sequences sequences;
  Decay decay;
  float scale;

  CW_DEVICE void run(Shared& shared) const {
    const auto tiles = static_cast<int>(divide_up(sequences.T, kTile));
    const auto heads = static_cast<int>(attn.tokens);
    const int head = block_index() / tiles / tiles % heads;
    const int batch = block_index() / tiles / tiles / heads;
    const ChunkRows queries = rows_from(batch, block_index() / tiles % tiles * kTile);
    const ChunkRows keys = rows_from(batch, block_index() % tiles * kTile);

    if (thread_index() < kTile)
      shared.earliest[thread_index()] = earliest(queries.first + thread_index());
    if (keys.first <= queries.first) scorer.find(shared.dots, shared.scorer, queries, keys, head);
    sync_block();  // Both are complete.

    const float log_gamma = decay.of_head(head);
    const int j = thread_index() % kTile;
    if (j >= keys.count) return;
    for (int i = thread_index() / kTile; i < queries.count; i += kThreads / kTile) {
      const int t = queries.first + i;
      const int s = keys.first + j;
      const float decay = s < t ? std::exp(log_gamma * static_cast<float>(t - s)) : 1.0f;
      const bool seen = s <= t && s >= shared.earliest[i];
      attn.set(attn.row(batch, head, t) + s,
               seen ? scale * decay * shared.dots.at[i][j] : 0.0f);  // (R3)
    }
  }

  CW_DEVICE ChunkRows rows_from(int batch, int first) const {
    return {batch, first, static_cast<int>(smaller<std::int64_t>(kTile, sequences.T - first))};
  }

  /// A token before the first offset, or past the last, sees none: its answer lies after it.
  CW_DEVICE std::int64_t earliest(std::int64_t token) const {
    if (!sequences.offsets) return 0;
    if (token >= sequences.boundary(sequences.count)) return sequences.T;
    return sequences.boundary(sequences.sequence_of_token(token));
  }
};

/// The blocks that the call's map takes: none if it has no map. Throws if they are too many.
inline std::int64_t map_blocks(const Call& call) {
  const std::int64_t tiles = divide_up(call.attn.width, kTile);
  const std::int64_t blocks = call.attn.batches * call.attn.tokens * tiles * tiles;
  check_blocks(blocks);
  return blocks;
}

template <class Scorer>
void launch_map(const Scorer& scorer, const Call& call, void* stream) {
  launch(AttentionMap<Scorer>{scorer, call.attn, call.sequences, call.decay, call.scale()},
         map_blocks(call), stream);
}

}  // namespace chunkwise::kernels::retention
