// All that PaTH's kernels hand one another, and the kernels in the order in which they run.
#pragma once

#include <algorithm>
#include <cstdint>

#include "cuda/path/chunked/notes.cuh"
#include "cuda/path/chunked/strip.cuh"
#include "cuda/path/chunked/totals.cuh"
#include "cuda/path/gate.cuh"

namespace chunkwise::kernels::path::CW_RUNG {

/// Attention takes a party of tiles at a time, with a warpgroup to walk each.
inline constexpr int kWalkers = kHopper ? 2 : 1;

/// Queries travel left, and keys right.
enum class Way : std::uint8_t { left, right };

/// Images of float16 tiles, byte for byte as they lie in shared memory. A K x K matrix goes by
/// rows.
using Shelf = Table<Piece>;
inline constexpr int kTilePieces = kTile * kTile / 8;

/// Queries at the start of their tile and of their block, or keys at the end of theirs.
struct Frames {
  Shelf of_tile{}, of_block{};
};

/// The units of a tile's gradients: each row's, of the queries or keys and of the tile's own
/// logits.
struct alignas(16) GradientUnits {
  Vector of_vectors, of_logits;
};

struct Depot {
  Sequences sequences;
  int key_heads, group;
  int width;          ///< Tiles across K and V, which are padded to the same size.
  int tiles, blocks;  ///< One more than any number.
  float scale;
  bool gated, backward;

  // These start as zeros.
  unsigned* tickets = nullptr;  ///< The next task of the kernel that walks each Way.
  Totals d_tile_matrices{}, d_block_matrices{};  ///< Transposed.
  Totals d_gates{};                              ///< The gradient of G.

  GateSums gates{};
  Table<KeyNotes> key_notes{};  ///< For each query head, which has a gate of its own.
  Table<QueryNotes> query_notes{};
  Table<Vector> lse{};  ///< Kept for the backward pass.
  Frames queries{}, keys{};
  Shelf logits{};  ///< Of a tile's queries on its own keys, below QueryNotes::own_peak.
  Shelf tile_matrices{}, block_matrices{};

  Shelf prefixes{};  ///< The transposed product of the block's earlier matrices.
  Frames d_queries{};
  Shelf d_keys{}, d_logits{};
  Table<GradientUnits> d_query_units{};  ///< Of `d_queries.of_tile` and `d_logits`.
  Table<float> d_block_units{};          ///< Of `d_queries.of_block`, times those of the queries.
  Table<Vector> d_key_units{};
  Shelf stacks{};  ///< For each resident warpgroup and leg of its route.

  constexpr int query_heads() const { return key_heads * group; }

  constexpr float scale_to_base_two() const { return scale * kToBaseTwo; }

  /// The notes that come with the tiles that a walker meets.
  template <Way kWay>
  CW_DEVICE const auto& notes_met() const {
    if constexpr (kWay == Way::left) {
      return key_notes;
    } else {
      return query_notes;
    }
  }

  /// The blocks that walk, which stay resident and take one party of tiles after another.
  std::int64_t walking_blocks(std::int64_t heads, const Call& call) const {
    return std::min<std::int64_t>(tiles / kWalkers * heads, call.resident_blocks());
  }
};

/// Calls f.operator()<kWidth>().
template <class Function>
void with_width(const Depot& depot, const Function& f) {
  if (depot.width == 1) return f.template operator()<1>();
  return f.template operator()<2>();
}

/// Calls f.operator()<T, kWidth>().
template <class Function>
void with_shape(const Call& call, const Depot& depot, const Function& f) {
  with_type(call.q.dtype, [&]<class T>() {
    with_width(depot, [&]<int kWidth>() { f.template operator()<T, kWidth>(); });
  });
}

// Both passes.
void prepare_tiles(const Call& call, const Depot& depot, void* stream);
void chain_tiles(const Depot& depot, Way way, void* stream);

// The forward pass. `kept_o` is its copy of o, in float32.
void attend(const Call& call, const Depot& depot, const Tokens& kept_o, void* stream);
void write_key_cache(const Call& call, const Depot& depot, void* stream);

// The backward pass.
void retrace_queries(const Call& call, const Depot& depot, const Tokens& kept_o, void* stream);
void retrace_keys(const Call& call, const Depot& depot, void* stream);
void sum_gate_gradients(const Call& call, const Depot& depot, void* stream);
void fold_blocks(const Call& call, const Depot& depot, void* stream);
void finish_tiles(const Call& call, const Depot& depot, void* stream);

}  // namespace chunkwise::kernels::path::CW_RUNG
