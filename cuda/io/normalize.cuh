// Normalizes the rows of a chunk in place, in shared memory. When a warp's lanes take
// consecutive rows, the swizzle avoids bank conflicts.
//
// Unpacking the numbers would take most of the instructions, so bf16 is worked on as it is, two
// numbers at a time. fp16's range is too small for that.
#pragma once

#include <cstdint>
#include <type_traits>

#include "cuda/io/gather.cuh"
#include "cuda/tile/shared.cuh"

namespace chunkwise::kernels::inline CW_RUNG {

/// The sum of a piece's squares. In bf16 it is as exact as one of the numbers, and a row's errors
/// average out.
template <class T>
CW_DEVICE float squares_of(const Piece& x) {
  if constexpr (std::is_same_v<T, bf16>) {
    std::uint32_t sums = 0;
    unrolled<4>([&](int i) { sums = multiply_add_bf16(x.pair[i], x.pair[i], sums); });
    return unpack<T>(sums).first + unpack<T>(sums).second;
  } else {
    float eight[8];
    float sum = 0;
    read_piece<T>(x, eight);
    unrolled<8>([&](int i) { sum += eight[i] * eight[i]; });
    return sum;
  }
}

/// r x, rounded once. For bf16, r is split into two bf16 terms.
template <class T>
CW_DEVICE Piece scaled(Piece x, float r) {
  unrolled<4>([&](int i) {
    std::uint32_t& word = x.pair[i];
    if constexpr (std::is_same_v<T, bf16>) {
      const std::uint32_t high = pack<T>(r, r);
      const float rest = r - unpack<T>(high).first;
      word = multiply_add_bf16(word, high, multiply_add_bf16(word, pack<T>(rest, rest), 0));
    } else {
      word = pack<T>(r * unpack<T>(word).first, r * unpack<T>(word).second);
    }
  });
  return x;
}

/// The next three functions are for a role with few registers. Each thread takes one whole row.
template <class T, int kCount>
CW_DEVICE float row_squares(const SharedTile<T> (&tiles)[kCount], int row) {
  float squares = 0;
#pragma unroll 1
  for (int c = 0; c < 8 * kCount; c += 2) {
    const Piece two[] = {piece(tiles[c / 8], row, c % 8), piece(tiles[c / 8], row, c % 8 + 1)};
    squares += squares_of<T>(two[0]) + squares_of<T>(two[1]);
  }
  return squares;
}

template <class T, int kCount>
CW_DEVICE void scale_row(SharedTile<T> (&tiles)[kCount], int row, float r) {
#pragma unroll 1
  for (int c = 0; c < 8 * kCount; c += 2) {
    const Piece two[] = {piece(tiles[c / 8], row, c % 8), piece(tiles[c / 8], row, c % 8 + 1)};
    unrolled<2>([&](int i) { piece(tiles[c / 8], row, c % 8 + i) = scaled<T>(two[i], r); });
  }
}

/// Returns r.
template <class T, int kCount>
CW_DEVICE float normalize_row(SharedTile<T> (&tiles)[kCount], int row) {
  const float r = inverse_norm(row_squares(tiles, row));
  scale_row(tiles, row, r);
  return r;
}

/// The rest of this file is for a warpgroup that has the registers to load all rows at once. Lanes
/// l and l + 16 share a row.
template <class T, int kCount>
struct HalfRow {
  static constexpr int kPieces = 4 * kCount;

  SharedTile<T> (&tiles)[kCount];
  Piece x[kPieces];

  CW_DEVICE static int row() { return 16 * warp_in_group() + lane() % 16; }
  CW_DEVICE Piece& place(int i) const {
    return piece(tiles[i / 4], row(), 2 * (i % 4) + lane() / 16);
  }
  CW_DEVICE void load() {
    unrolled<kPieces>([&](int i) { x[i] = place(i); });
  }

  CW_DEVICE static void keep(Vector& of_rows, float own) {
    if (lane() < 16) of_rows[row()] = own;
  }

  /// Loads this thread's half of the row, and returns the row's inverse norm r.
  CW_DEVICE float measure() {
    float squares = 0;
    load();
    unrolled<kPieces>([&](int i) { squares += squares_of<T>(x[i]); });
    return inverse_norm(squares + shuffle_xor(squares, 16));
  }
};

/// Normalizes all rows, and writes each row's r.
template <class T, int kCount>
CW_DEVICE void normalize_at_once(Vector& inverse_norms, SharedTile<T> (&tiles)[kCount]) {
  HalfRow<T, kCount> own{tiles, {}};
  const float r = own.measure();
  own.keep(inverse_norms, r);
  if constexpr (std::is_same_v<T, fp16>) {  // Load again, or the compiler keeps them unpacked.
    sync_warp();
    own.load();
  }
  unrolled<own.kPieces>([&](int i) { own.place(i) = scaled<T>(own.x[i], r); });
}

/// Finds each row's r, and leaves the tiles as they are.
template <class T, int kCount>
CW_DEVICE void find_inverse_norms(Vector& r, SharedTile<T> (&tiles)[kCount]) {
  HalfRow<T, kCount> own{tiles, {}};
  own.keep(r, own.measure());
}

}  // namespace chunkwise::kernels::inline CW_RUNG
