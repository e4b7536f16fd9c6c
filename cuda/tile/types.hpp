// The types of the tile layer. Every matrix on the tensor cores is a 64 x 64 tile, in one of three
// places: float32 registers, 16-bit registers, or shared memory. A wider matrix is an array of
// tiles.
#pragma once

#include <cstdint>

namespace chunkwise::tile {

inline constexpr int kTile = 64;    ///< Rows and columns of a tile, and tokens in a chunk.
inline constexpr int kWarp = 32;    ///< Threads in a warp.
inline constexpr int kGroup = 128;  ///< Threads in a warpgroup: the four warps that share a tile.

/// The most shared memory that a block may have: on Hopper, and on every card from sm_80 on.
inline constexpr int kHopperSharedBytes = 227 * 1024;
inline constexpr int kPortableSharedBytes = 99 * 1024;

/// The two 16-bit types. They only name a format; pack() and unpack() do the work.
struct bf16 {};
struct fp16 {};

/// Two neighbours in a row.
struct alignas(8) Pair {
  float first;
  float second;
};

/// Four floats that move as one.
struct alignas(16) Quad {
  float x[4];
};

/// A float32 tile in the registers of a warpgroup. Warp w holds rows 16 w to 16 w + 15, and
///
///     x[4 j + 2 h + e]   is   row 16 w + 8 h + lane / 4,   column 8 j + 2 (lane % 4) + e.
struct Accumulator {
  float x[32];
};

/// A warp's 16 x 16 block in float32, laid out like the first eight elements of an Accumulator.
struct BlockSum {
  float x[8] = {};
};

/// A 16-bit tile in registers: pair[i] holds elements 2 i and 2 i + 1 of the Accumulator. That is
/// also how the tensor cores want a left operand, so a result feeds the next product without
/// leaving its registers.
template <class T>
struct Operand {
  std::uint32_t pair[16];
};

/// Eight 16-bit numbers: the unit in which memory moves.
struct alignas(16) Piece {
  std::uint32_t pair[4];
};

struct alignas(8) HalfPiece {
  std::uint32_t pair[2];
};

/// A 16-bit tile in shared memory. Piece c of row r is stored at position c ^ (r % 8) of that row,
/// the "128-byte swizzle", so eight pieces of a row or of a column lie in different banks: there
/// are no bank conflicts.
template <class T>
struct alignas(1024) SharedTile {
  Piece rows[kTile][kTile / 8];
};

/// A SharedTile's bytes in global memory.
struct Image {
  Piece rows[kTile][kTile / 8];
};

/// An mbarrier: a barrier in shared memory that also counts bytes. A phase ends when the expected
/// threads have arrived and the expected bytes have been loaded.
struct Barrier {
  std::uint64_t state;
};

/// What TMA knows of a tensor with five dimensions. Only the driver can read it.
struct alignas(64) TensorMap {
  std::uint64_t opaque[16];
};

/// A position in a TensorMap, fastest dimension first.
struct Coordinates {
  int at[5];
};

}  // namespace chunkwise::tile
