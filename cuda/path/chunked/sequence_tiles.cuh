// Sequences, cut into tiles of 64 tokens and blocks of eight tiles.
#pragma once

#include <cstdint>

#include "cuda/io/copies.cuh"

namespace chunkwise::kernels::path::CW_RUNG {

inline constexpr int kBlockTiles = 8;
inline constexpr int kBlockTokens = kBlockTiles * kTile;

/// Attention may take tiles two at a time, so a sequence may end with an empty one.
inline constexpr int kPairTokens = 2 * kTile;

/// The tiles of one sequence. A tile or block has an index within its sequence, and a number within
/// the batch.
struct SequenceTiles {
  int index, batch, first_token, tokens;
  int tiles;
  int first_tile, first_block;  ///< Their numbers within the batch.

  CW_DEVICE static SequenceTiles of(const Sequences& sequences, std::int64_t n) {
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
struct TileCoord {
  SequenceTiles sequence;
  int tile, head;

  CW_DEVICE static TileCoord of_tile(const Sequences& sequences, int number, int head) {
    const SequenceTiles sequence =
        SequenceTiles::of(sequences, sequences.sequence_of_chunk<kPairTokens>(number / 2));
    return {sequence, number - sequence.first_tile, head};
  }

  /// The first tile of a block.
  CW_DEVICE static TileCoord of_block(const Sequences& sequences, int number, int head) {
    const SequenceTiles sequence =
        SequenceTiles::of(sequences, sequences.sequence_of_chunk<kBlockTokens>(number));
    return {sequence, kBlockTiles * (number - sequence.first_block), head};
  }

  /// Packed sequences leave some numbers unused.
  CW_DEVICE bool exists() const { return tile >= 0 && tile < sequence.tiles; }

  CW_DEVICE int number() const { return sequence.first_tile + tile; }
  CW_DEVICE int block_number() const { return sequence.first_block + tile / kBlockTiles; }
  CW_DEVICE ChunkRows rows() const { return sequence.rows(tile); }

  /// The count of tiles from this one to the end of its block, inclusive.
  CW_DEVICE int tiles_left() const {
    return smaller(kBlockTiles - tile % kBlockTiles, sequence.tiles - tile);
  }
};

}  // namespace chunkwise::kernels::path::CW_RUNG
