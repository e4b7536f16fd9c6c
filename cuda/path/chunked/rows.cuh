// 64 queries or keys, kWidth tiles wide, as a warpgroup moves and multiplies them.
#pragma once

#include <cmath>

#include "cuda/path/chunked/workspace.cuh"
#include "cuda/tile/products.cuh"

namespace chunkwise::kernels::path::CW_RUNG {

using Tile = SharedTile<fp16>;
using HalfOperand = Operand<fp16>;

/// Views float16 tiles as tiles of the caller's type.
template <class T, int kWidth>
CW_DEVICE auto& as(Tile (&tiles)[kWidth]) {
  return reinterpret_cast<SharedTile<T>(&)[kWidth]>(tiles);
}

/// Makes what this warpgroup has stored visible to its products and copies.
CW_DEVICE void publish() {
  fence_async();
  sync_group();
}

template <class T, int kWidth>
CW_DEVICE void load_rows(Operand<T> (&x)[kWidth], const SharedTile<T> (&tiles)[kWidth]) {
  unrolled<kWidth>([&](int c) { x[c] = load(tiles[c]); });
}

template <class T, int kWidth>
CW_DEVICE void store_rows(SharedTile<T> (&tiles)[kWidth], const Operand<T> (&x)[kWidth]) {
  unrolled<kWidth>([&](int c) { store(tiles[c], x[c]); });
}

template <class T, int kWidth>
CW_DEVICE void narrow_rows(Operand<T> (&x)[kWidth], const Accumulator (&sums)[kWidth],
                           float factor = 1) {
  unrolled<kWidth>([&](int c) { x[c] = narrow<T>(factor * sums[c]); });
}

/// Rows 64 r to 64 r + 63 of the identity.
template <int kWidth>
CW_DEVICE void identity_rows(Accumulator (&x)[kWidth], int r) {
  unrolled<kWidth>([&](int c) { x[c] = identity(c == r ? 1.0f : 0.0f); });
}

/// The largest element in each of this thread's two rows.
CW_DEVICE Pair row_maxima(const Accumulator& tile) {
  float own[] = {tile.x[0], tile.x[1], tile.x[2], tile.x[3]};  // Four chains hide the latency.
  for_each_element([&](int i) { own[i % 4] = std::fmax(own[i % 4], tile.x[i]); });
  return row_max_abs({std::fmax(own[0], own[1]), std::fmax(own[2], own[3])});
}

/// Rows in float16, each with a unit of its own.
template <int kWidth>
struct ScaledRows {
  HalfOperand rows[kWidth];
  Pair units;

  /// Scales each row's max-abs to between 1 and 2, or to less if `least_max_abs` is larger.
  CW_DEVICE static ScaledRows of(const Accumulator (&exact)[kWidth], Pair least_max_abs = {}) {
    ScaledRows scaled;
    scaled.units = unit_of(row_max_abs(max_of(own_max_abs(exact), least_max_abs)));
    unrolled<kWidth>([&](int c) { scaled.rows[c] = narrow<fp16>(per(scaled.units) * exact[c]); });
    return scaled;
  }

  /// Prepares a sum over the rows: multiplies them by `weights`, and gives them all one unit, which
  /// it returns. A whole warpgroup calls it.
  CW_DEVICE float to_one_unit(Pair weights, WarpMaxAbs& warp_max_abs) {
    const float unit = unit_of(group_max_abs(weights * units, warp_max_abs));
    const Pair factors = per(unit) * (weights * units);
    unrolled<kWidth>([&](int c) { rows[c] = narrow<fp16>(factors * widen(rows[c])); });
    units = {unit, unit};
    return unit;
  }
};

/// Reads the caller's q or k from shared memory, and scales each row.
template <class T, int kWidth>
CW_DEVICE ScaledRows<kWidth> read_rows(Tile (&tiles)[kWidth]) {
  Accumulator exact[kWidth];
  unrolled<kWidth>([&](int c) { exact[c] = widen(load(as<T>(tiles)[c])); });
  return ScaledRows<kWidth>::of(exact);
}

/// sums = x M going left, and x M' going right.
template <Direction kDirection, int kWidth>
CW_DEVICE void times_matrix(Accumulator (&sums)[kWidth], const HalfOperand (&x)[kWidth],
                            const Tile (*M)[kWidth]) {
  unrolled<kWidth * kWidth>([&](int i) {
    const int c = i / kWidth;
    const int r = i % kWidth;
    if constexpr (kDirection == Direction::left) {
      multiply(sums[c], x[r], M[r][c], /*add=*/r > 0);
    } else {
      multiply(sums[c], x[r], transposed(M[c][r]), /*add=*/r > 0);
    }
  });
  wait_for(sums);
}

/// Moves x across the tokens whose matrix is M.
template <Direction kDirection, int kWidth>
CW_DEVICE void carry(HalfOperand (&x)[kWidth], const Tile (*M)[kWidth]) {
  Accumulator moved[kWidth];
  times_matrix<kDirection>(moved, x, M);
  narrow_rows(x, moved);
}

/// Adds keys' d_arrived to the gradient of M'. `keys` are the rows before they crossed M, and
/// `d_arrived` is their gradient after it, in `unit`.
template <int kWidth>
CW_DEVICE void add_matrix_gradient(const Sums& sums, const Tile (&keys)[kWidth],
                                   const HalfOperand (&d_arrived)[kWidth], float unit,
                                   Tile& scratch) {
  unrolled<kWidth>([&](int c) {
    if (c > 0) sync_group();  // The scratch is free.
    store(scratch, d_arrived[c]);
    publish();
    unrolled<kWidth>([&](int r) {
      Accumulator term;
      multiply(term, transposed(keys[r]), scratch);
      wait_for(term);
      sums.add_tile(r * kWidth + c, unit * term);
    });
  });
}

/// Copies this warp's 16 rows of a tile to its image.
CW_DEVICE void store_image(Piece* image, const Tile& tile) {
  unrolled<4>([&](int i) {
    const int row = 16 * warp_in_group() + 4 * i + lane() / 8;
    image[8 * row + lane() % 8] = tile.rows[row][lane() % 8];
  });
}

/// The same from registers. Only this warp's rows of the scratch are used.
CW_DEVICE void store_image(Piece* image, const HalfOperand& x, Tile& scratch) {
  store(scratch, x);
  sync_warp();
  store_image(image, scratch);
  sync_warp();
}

template <int kWidth>
CW_DEVICE void store_image(Piece* images, const HalfOperand (&x)[kWidth], Tile& scratch) {
  unrolled<kWidth>([&](int c) { store_image(images + c * kTilePieces, x[c], scratch); });
}

/// An epilogue: writes a warpgroup's result to the caller's tensor, through tiles that are now
/// free.
template <class T, int kWidth>
CW_DEVICE void store_output(const Operand<T> (&x)[kWidth], Tile (&tiles)[kWidth],
                            const ChunkRows& rows, int head, const TileLoader& map) {
  sync_group();
  store_rows(as<T>(tiles), x);
  publish();
  if (!is_storer()) return;
  map.store(tiles, rows, head, 0);
  wait_for_stores();
}

}  // namespace chunkwise::kernels::path::CW_RUNG
