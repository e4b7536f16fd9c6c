// Sequences, cut into tiles of 64 tokens and blocks of eight tiles.
#pragma once

#include <cstdint>

#include "cuda/io/copies.cuh"

namespace chunkwise::kernels::path::CW_RUNG {

inline constexpr int kBlockTiles = 8;
inline constexpr int kBlockTokens = kBlockTiles * kTile;

/// Attention may take tiles two at a time, so a sequence may end with an empty one.
inline constexpr int kPairTokens = 2 * kTile;

/// One sequence. Tiles and blocks have an index within it, and a number within the batch.
struct Strip {
  int sequence, batch, first_token, tokens;
  int tiles;
  int first_tile, first_block;  ///< Numbers.

  CW_DEVICE static Strip of(const Sequences& sequences, std::int64_t n) {
    const Span span = sequences.at(n);
    return {static_cast<int>(n),
            static_cast<int>(span.batch),
            static_cast<int>(span.first),
            static_cast<int>(span.tokens),
            static_cast<int>(2 * ((span.tokens + kPairTokens - 1) / kPairTokens)),
            static_cast<int>(2 * sequences.first_chunk<kPairTokens>(n)),
            static_cast<int>(sequences.first_chunk<kBlockTokens>(n))};
  }

  CW_DEVICE ChunkRows rows(int tile) const {
    const int before = smaller(tile * kTile, tokens);
    return {batch, first_token + before, smaller(kTile, tokens - before)};
  }
};

/// A tile of a sequence, and a head.
struct Spot {
  Strip strip;
  int tile, head;

  CW_DEVICE static Spot of_tile(const Sequences& sequences, int number, int head) {
    const Strip strip = Strip::of(sequences, sequences.sequence_of_chunk<kPairTokens>(number / 2));
    return {strip, number - strip.first_tile, head};
  }

  /// The first tile of a block.
  CW_DEVICE static Spot of_block(const Sequences& sequences, int number, int head) {
    const Strip strip = Strip::of(sequences, sequences.sequence_of_chunk<kBlockTokens>(number));
    return {strip, kBlockTiles * (number - strip.first_block), head};
  }

  /// Packed sequences leave some numbers unused.
  CW_DEVICE bool exists() const { return tile >= 0 && tile < strip.tiles; }

  CW_DEVICE int number() const { return strip.first_tile + tile; }
  CW_DEVICE int block_number() const { return strip.first_block + tile / kBlockTiles; }
  CW_DEVICE ChunkRows rows() const { return strip.rows(tile); }

  /// From this tile to the end of its block.
  CW_DEVICE int tiles_left() const {
    return smaller(kBlockTiles - tile % kBlockTiles, strip.tiles - tile);
  }
};

}  // namespace chunkwise::kernels::path::CW_RUNG
