// The workspace through which PaTH's kernels pass their results, and the kernels in launch order.
#pragma once

#include <algorithm>
#include <cstdint>

#include "cuda/path/chunked/row_stats.cuh"
#include "cuda/path/chunked/sequence_tiles.cuh"
#include "cuda/path/chunked/totals.cuh"
#include "cuda/path/gate.cuh"

namespace chunkwise::kernels::path::CW_RUNG {

/// The consumer warpgroups in a block of an attention kernel. Each owns one tile, and those
/// neighbouring tiles are a tile group.
inline constexpr int kConsumers = kHopper ? 2 : 1;

/// Queries are moved left, towards the sequence's start. Keys are moved right.
enum class Direction : std::uint8_t { left, right };

/// float16 tiles in global memory. Each is an image: it has the swizzled layout of shared memory,
/// so it loads with a plain copy. The tiles of a K x K matrix are in row-major order.
using TileBuffer = Table<Piece>;
inline constexpr int kTilePieces = kTile * kTile / 8;

/// Queries at the start of their tile and of their block, or keys at the end of theirs.
struct MovedVectors {
  TileBuffer of_tile{}, of_block{};
};

/// For each row of a tile of queries: the unit of its gradient, and of its own logits' gradient.
struct alignas(16) GradientUnits {
  Vector of_vectors, of_logits;
};

struct Workspace {
  Sequences sequences;
  int key_heads, group;
  int width;          ///< Tiles across K and V, which are padded to the same size.
  int tiles, blocks;  ///< Upper bounds on the numbers of tiles and blocks in the batch.
  float scale;
  bool gated, backward;

  // These start as zeros.
  unsigned* work_counters = nullptr;  ///< One for each Direction: its kernel's next piece of work.
  Totals d_tile_matrices{}, d_block_matrices{};  ///< Transposed.
  Totals d_gates{};                              ///< The gradient of G, the gate's running sum.

  GateSums gates{};
  Table<KeyStats> key_stats{};  ///< For each query head, which has a gate of its own.
  Table<QueryStats> query_stats{};
  Table<Vector> lse{};  ///< The log-sum-exps, saved for the backward pass.
  MovedVectors queries{}, keys{};
  TileBuffer logits{};  ///< Of a tile's queries on its own keys, minus QueryStats::own_max.
  TileBuffer tile_matrices{}, block_matrices{};

  Table<BackwardStats> backward_stats{};
  TileBuffer prefixes{};  ///< The transposed product of the block's earlier matrices.
  MovedVectors d_queries{};
  TileBuffer d_keys{}, d_logits{};
  Table<GradientUnits> d_query_units{};  ///< Of `d_queries.of_tile` and `d_logits`.
  Table<float> d_block_units{};          ///< Of `d_queries.of_block`, times those of the queries.
  Table<Vector> d_key_units{};
  TileBuffer stacks{};  ///< A tile for each resident consumer and each step of its route.

  constexpr int query_heads() const { return key_heads * group; }

  constexpr float scale_to_base_two() const { return scale * kToBaseTwo; }

  /// The row statistics of the tiles that stream past a consumer: keys' for queries, and the
  /// reverse.
  template <Direction kDirection>
  CW_DEVICE const auto& streamed_stats() const {
    if constexpr (kDirection == Direction::left) {
      return key_stats;
    } else {
      return backward_stats;
    }
  }

  /// The grid size of a persistent attention kernel.
  std::int64_t persistent_blocks(std::int64_t heads, const Call& call) const {
    return std::min<std::int64_t>(tiles / kConsumers * heads, call.resident_blocks());
  }
};

/// Calls f.operator()<kWidth>().
template <class Function>
void with_width(const Workspace& workspace, const Function& f) {
  if (workspace.width == 1) return f.template operator()<1>();
  return f.template operator()<2>();
}

/// Calls f.operator()<T, kWidth>().
template <class Function>
void with_shape(const Call& call, const Workspace& workspace, const Function& f) {
  with_type(call.q.dtype, [&]<class T>() {
    with_width(workspace, [&]<int kWidth>() { f.template operator()<T, kWidth>(); });
  });
}

// Both passes.
void prepare_tiles(const Call& call, const Workspace& workspace, void* stream);
void chain_tiles(const Workspace& workspace, Direction direction, void* stream);

// The forward pass. `kept_o` is its copy of o, in float32.
void attend(const Call& call, const Workspace& workspace, const Tokens& kept_o, void* stream);
void write_key_cache(const Call& call, const Workspace& workspace, void* stream);

// The backward pass.
void backward_queries(const Call& call, const Workspace& workspace, const Tokens& kept_o,
                      void* stream);
void backward_keys(const Call& call, const Workspace& workspace, void* stream);
void sum_gate_gradients(const Call& call, const Workspace& workspace, void* stream);
void fold_blocks(const Call& call, const Workspace& workspace, void* stream);
void finish_tiles(const Call& call, const Workspace& workspace, void* stream);

}  // namespace chunkwise::kernels::path::CW_RUNG
