// All that PaTH's kernels hand one another, and the kernels in the order in which they run.
#pragma once

#include <algorithm>
#include <cstdint>

#include "cuda/path/chunked/scales.cuh"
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

/// The numbers that come one a token, for a tile and a query head. All but delta are to base 2.
struct alignas(16) Notes {
  Vector gate;    ///< The gate's running sum since the tile's start ...
  double before;  ///< ... and before it.
  Vector lse;     ///< The logarithm of the softmax's sum, less kBoostBits.
  Vector delta;   ///< do'o.
};

struct Depot {
  Sequences sequences;
  int key_heads, group;
  int width;          ///< Tiles across K and V, which are padded to the same size.
  int tiles, blocks;  ///< One more than any number.
  float scale;
  bool gated, backward;

  // These start as zeros.
  Table<Peaks> peaks{};         ///< For each key head and sequence.
  unsigned* tickets = nullptr;  ///< The next task of the kernel that walks each Way.
  Totals d_tile_matrices{}, d_block_matrices{};  ///< Transposed.
  Totals d_gates{};                              ///< The gradient of G.

  GateSums gates{};
  Table<Notes> notes{};
  Table<Vector> lse{};  ///< Kept for the backward pass.
  Frames queries{}, keys{};
  Shelf logits{};  ///< Of a tile's queries on its own keys.
  Shelf tile_matrices{}, block_matrices{};

  Shelf prefixes{};  ///< The transposed product of the block's earlier matrices.
  Frames d_queries{};
  Shelf d_keys{}, d_logits{};
  Shelf stacks{};  ///< For each resident warpgroup and leg of its route.

  constexpr int query_heads() const { return key_heads * group; }

  CW_DEVICE Scales scales(int sequence, int key_head) const {
    return Scales::of(*peaks.at(key_head, sequence), scale, backward);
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

// Both passes. `kept_o` is the forward pass's copy of o.
void survey(const Call& call, const Depot& depot, const Tokens& kept_o, void* stream);
void prepare_tiles(const Call& call, const Depot& depot, void* stream);
void chain_tiles(const Depot& depot, Way way, void* stream);

// The forward pass.
void attend(const Call& call, const Depot& depot, const Tokens& kept_o, void* stream);
void write_key_cache(const Call& call, const Depot& depot, void* stream);

// The backward pass.
void retrace_queries(const Call& call, const Depot& depot, void* stream);
void retrace_keys(const Call& call, const Depot& depot, void* stream);
void fold_blocks(const Depot& depot, void* stream);
void finish_tiles(const Call& call, const Depot& depot, void* stream);

}  // namespace chunkwise::kernels::path::CW_RUNG
