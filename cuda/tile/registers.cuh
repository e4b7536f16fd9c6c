// Arithmetic on tiles in registers. Every index is known when the loops are unrolled, so each
// function is a straight run of instructions on the thread's own 32 elements.
#pragma once

#include "cuda/tile/warps.cuh"

namespace chunkwise::tile {

/// The row and column of element i of this thread's part of a tile.
CW_DEVICE int row_of(int i) { return 16 * warp_in_group() + lane() / 4 + 8 * (i / 2 % 2); }
CW_DEVICE int column_of(int i) { return 2 * (lane() % 4) + (8 * (i / 4) + i % 2); }

/// Calls f(0), f(1) ... in a straight run, so that f may index registers.
template <int kCount, class Function>
CW_DEVICE void unrolled(const Function& f) {
#pragma unroll
  for (int i = 0; i < kCount; ++i) f(i);
}

/// Calls f(i) for each of a thread's elements.
template <class Function>
CW_DEVICE void for_each_element(const Function& f) {
  unrolled<32>(f);
}

/// The tile whose element i is f(i).
template <class Function>
CW_DEVICE Accumulator make_tile(const Function& f) {
  Accumulator tile;
  for_each_element([&](int i) { tile.x[i] = f(i); });
  return tile;
}

/// One number for each row or column of a tile, in shared memory.
struct alignas(16) Vector {
  Pair pairs[kTile / 2];

  CW_DEVICE float& operator[](int i) { return reinterpret_cast<float*>(pairs)[i]; }
  CW_DEVICE float operator[](int i) const { return reinterpret_cast<const float*>(pairs)[i]; }

  /// The entry for the row, or the column, of a thread's element i.
  CW_DEVICE float at_row(int i) const { return (*this)[row_of(i)]; }
  CW_DEVICE float at_column(int i) const {
    const Pair neighbours = pairs[lane() % 4 + 4 * (i / 4)];
    return i % 2 == 0 ? neighbours.first : neighbours.second;
  }
};

template <class T>
CW_DEVICE Operand<T> narrow(const Accumulator& tile) {
  Operand<T> rounded;
#pragma unroll
  for (int i = 0; i < 16; ++i) rounded.pair[i] = pack<T>(tile.x[2 * i], tile.x[2 * i + 1]);
  return rounded;
}

template <class T>
CW_DEVICE Accumulator widen(const Operand<T>& tile) {
  return make_tile([&](int i) {
    const Pair neighbours = unpack<T>(tile.pair[i / 2]);
    return i % 2 == 0 ? neighbours.first : neighbours.second;
  });
}

/// What narrow() leaves out. The two terms together have twice the bits of one.
template <class T>
CW_DEVICE Operand<T> narrow_rest(const Accumulator& tile) {
  const Accumulator rounded = widen(narrow<T>(tile));
  return narrow<T>(make_tile([&](int i) { return tile.x[i] - rounded.x[i]; }));
}

CW_DEVICE Accumulator operator+(const Accumulator& a, const Accumulator& b) {
  return make_tile([&](int i) { return a.x[i] + b.x[i]; });
}

CW_DEVICE Accumulator operator-(const Accumulator& a, const Accumulator& b) {
  return make_tile([&](int i) { return a.x[i] - b.x[i]; });
}

/// Element by element.
CW_DEVICE Accumulator operator*(const Accumulator& a, const Accumulator& b) {
  return make_tile([&](int i) { return a.x[i] * b.x[i]; });
}

CW_DEVICE Accumulator operator*(float factor, const Accumulator& tile) {
  return make_tile([&](int i) { return factor * tile.x[i]; });
}

/// diag(factors) tile: scales the rows.
CW_DEVICE Accumulator operator*(const Vector& factors, const Accumulator& tile) {
  return make_tile([&](int i) { return factors.at_row(i) * tile.x[i]; });
}

/// The same, with the factors of this thread's own two rows.
CW_DEVICE Accumulator operator*(Pair factors, const Accumulator& tile) {
  return make_tile(
      [&](int i) { return (i / 2 % 2 == 0 ? factors.first : factors.second) * tile.x[i]; });
}

/// Adds one number to each of this thread's two rows, or subtracts it.
CW_DEVICE Accumulator operator+(const Accumulator& tile, Pair terms) {
  return make_tile(
      [&](int i) { return tile.x[i] + (i / 2 % 2 == 0 ? terms.first : terms.second); });
}

CW_DEVICE Accumulator operator-(const Accumulator& tile, Pair terms) {
  return tile + Pair{-terms.first, -terms.second};
}

/// Calls f(row, its number) in one of the four lanes that share each row.
template <class Function>
CW_DEVICE void for_own_rows(Pair numbers, const Function& f) {
  if (lane() % 4 >= 2) return;
  f(row_of(0) + 8 * (lane() % 2), lane() % 2 == 0 ? numbers.first : numbers.second);
}

/// tile diag(factors): scales the columns.
CW_DEVICE Accumulator operator*(const Accumulator& tile, const Vector& factors) {
  return make_tile([&](int i) { return tile.x[i] * factors.at_column(i); });
}

/// The same, with factors that a thread loads ahead. While wgmma reads shared memory, a load from
/// there takes about four times as long.
class ColumnFactors {
 public:
  CW_DEVICE explicit ColumnFactors(const Vector& factors) {
    unrolled<8>([&](int c) { pairs_[c] = factors.pairs[lane() % 4 + 4 * c]; });
  }

  friend CW_DEVICE Accumulator operator*(const Accumulator& tile, const ColumnFactors& factors) {
    return make_tile([&](int i) {
      const Pair neighbours = factors.pairs_[i / 4];
      return tile.x[i] * (i % 2 == 0 ? neighbours.first : neighbours.second);
    });
  }

 private:
  Pair pairs_[8];
};

/// The column minus the row of a thread's element i, relative to its element 0.
constexpr int past_diagonal(int i) { return 8 * (i / 4) + i % 2 - 8 * (i / 2 % 2); }

/// A triangle, with or without the diagonal. The rest is dropped even if it is not finite.
CW_DEVICE Accumulator lower(const Accumulator& tile, bool with_diagonal = true, float rest = 0) {
  const int reach = row_of(0) - column_of(0) + (with_diagonal ? 1 : 0);
  return make_tile([&](int i) { return past_diagonal(i) < reach ? tile.x[i] : rest; });
}

CW_DEVICE Accumulator upper(const Accumulator& tile, bool with_diagonal = true) {
  const int reach = column_of(0) - row_of(0) + (with_diagonal ? 1 : 0);
  return make_tile([&](int i) { return -past_diagonal(i) < reach ? tile.x[i] : 0.0f; });
}

/// 1 + x + x^2 / 2, where x is `factor` times each element.
CW_DEVICE Accumulator taylor(const Accumulator& tile, float factor = 1) {
  const float half_square = 0.5f * factor * factor;
  return make_tile([&](int i) { return 1 + tile.x[i] * (factor + half_square * tile.x[i]); });
}

CW_DEVICE Accumulator strict_lower(const Accumulator& tile) {
  return lower(tile, /*with_diagonal=*/false);
}
CW_DEVICE Accumulator strict_upper(const Accumulator& tile) {
  return upper(tile, /*with_diagonal=*/false);
}

/// The `own` of the lane that holds the diagonal of this thread's two rows.
CW_DEVICE Pair from_diagonal(Pair own) {
  const int holder = lane() / 4 * 4 + lane() / 8;
  return {shuffle(own.first, holder), shuffle(own.second, holder)};
}

/// The entries of the diagonal in this thread's two rows.
CW_DEVICE Pair diagonal_of(const Accumulator& tile) {
  Pair own{};
  unrolled<8>([&](int c) {
    const int i = 8 * (c / 2) + c % 2;  // The diagonal can only be in elements i and i + 6.
    if (column_of(i) == row_of(0)) own = {tile.x[i], tile.x[i + 6]};
  });
  return from_diagonal(own);
}

/// x times the identity.
CW_DEVICE Accumulator identity(float x = 1) {
  return make_tile([&](int i) { return row_of(i) == column_of(i) ? x : 0.0f; });
}

}  // namespace chunkwise::tile
