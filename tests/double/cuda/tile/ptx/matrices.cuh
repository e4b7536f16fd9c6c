// The twin of cuda/tile/ptx/matrices.cuh. A product of tiles reads its shared operands and writes
// its sum only when it is awaited, so code that touches either too early gets a wrong result.
#pragma once

#include <cstdint>

#include "cuda/tile/ptx/numbers.cuh"
#include "cuda/tile/ptx/threads.cuh"

namespace chunkwise::host_double {

/// One lane's view of a product of tiles.
struct ProductPart {
  void* sum;  ///< An Accumulator, or BlockSums.
  bool add;
  tile::Pair (*unpack)(std::uint32_t);
  const std::uint32_t* left_pairs;  ///< If the left factor is in registers.
  const void* left_tile;            ///< If not.
  bool transpose_left;
  const void* right_tile;
  bool transpose_right;
  int depth;
  /// The part of the right factor that counts.
  int first_row = 0, first_column = 0, columns = tile::kTile;
};

void warp_multiply_add(float* sum, const std::uint32_t* left, const std::uint32_t* right,
                       tile::Pair (*unpack)(std::uint32_t));
void start_product(ProductPart part);
void finish_products(int running);
void check_no_product_is_pending();
void load_matrices(std::uint32_t* pairs, const tile::Piece& row, bool transposed);
void store_matrices(tile::Piece& row, const std::uint32_t* pairs, bool transposed);

}  // namespace chunkwise::host_double

namespace chunkwise::tile {

template <bool kTransposed>
void load_matrices(std::uint32_t* pairs, const Piece& row) {
  host_double::load_matrices(pairs, row, kTransposed);
}

template <bool kTransposed>
void store_matrices(Piece& row, const std::uint32_t* pairs) {
  host_double::store_matrices(row, pairs, kTransposed);
}

std::uint32_t transpose_matrix(std::uint32_t pair);

template <class T>
void warp_multiply_add(float* sum, const std::uint32_t* left, const std::uint32_t* right) {
  host_double::warp_multiply_add(sum, left, right, unpack<T>);
}

void warp_multiply_add_tf32(float* sum, Pair upper, Pair lower, Pair right);

inline void pin(Accumulator& /*tile*/) {}
inline void pin(BlockSum& /*block*/) {}

template <int kSteps, bool kTransposeRight, class T>
void start_product(Accumulator& sum, bool add, Operand<T> left, const SharedTile<T>& right) {
  host_double::start_product(
      {&sum, add, unpack<T>, left.pair, nullptr, false, &right, kTransposeRight, 16 * kSteps});
}

template <int kSteps, bool kTransposeLeft, bool kTransposeRight, class T>
void start_product(Accumulator& sum, bool add, const SharedTile<T>& left,
                   const SharedTile<T>& right) {
  host_double::start_product(
      {&sum, add, unpack<T>, nullptr, &left, kTransposeLeft, &right, kTransposeRight, 16 * kSteps});
}

template <int kProducts, int kCount, class T, int kTerms>
void start_block_products(BlockSum (&sums)[kCount], const std::uint32_t (&left)[kTerms][4],
                          const SharedTile<T> (&right)[kTerms], int i, int j) {
  for (int p = 0; p < kProducts; ++p) {
    host_double::start_product({sums, p > 0, unpack<T>, left[p / 2], nullptr, false, &right[p % 2],
                                false, 16, 16 * i, 16 * j, 16 * kCount});
  }
}

template <int kRunning>
void wait_for_products() {
  host_double::finish_products(kRunning);
}

}  // namespace chunkwise::tile
