// Divides the rows of a token tensor among threads, so that their accesses coalesce. A row
// has 2^row_bits threads, each with eight columns.
#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>

#include "cuda/schedule/sequences.cuh"
#include "cuda/tile/runtime.hpp"
#include "cuda/tile/warps.cuh"

namespace chunkwise::kernels {

/// One thread's eight columns.
struct RowPiece {
  std::int64_t batch, token, head;
  int column;   ///< It may be past the row's end.
  bool is_own;  ///< If not, the thread repeats the last row, so that all lanes can shuffle.

  CW_DEVICE std::int64_t row_of(const Tokens& tensor) const {
    return tensor.row(batch, token, head);
  }
};

inline int row_bits_for(const Tokens& tensor) {
  return std::bit_width(static_cast<unsigned>(divide_up(tensor.width, 8) - 1));
}

template <class Kernel>
std::int64_t piece_blocks(const Tokens& tensor, int row_bits) {
  const std::int64_t rows = tensor.batches * tensor.tokens * tensor.heads;
  const std::int64_t resident = std::int64_t{Kernel::kBlocksPerSm} * current_gpu().sms;
  return std::min(divide_up(rows, Kernel::kThreads >> row_bits), resident);
}

/// Calls f(RowPiece) for this thread's share of the tensor.
template <int kThreads, class Function>
CW_DEVICE void for_each_piece(const Tokens& shape, int row_bits, const Function& f) {
  const std::int64_t rows = shape.batches * shape.tokens * shape.heads;
  const int rows_per_block = kThreads >> row_bits;
  const int column = 8 * (thread_index() & ((1 << row_bits) - 1));
  for (std::int64_t first = std::int64_t{block_index()} * rows_per_block; first < rows;
       first += std::int64_t{block_count()} * rows_per_block) {
    const std::int64_t own = first + (thread_index() >> row_bits);
    const std::int64_t row = smaller(own, rows - 1);
    const std::int64_t position = row / shape.heads;
    const std::int64_t batch = position / shape.tokens;
    f(RowPiece{batch, position - batch * shape.tokens, row - position * shape.heads, column,
               own < rows});
  }
}

/// For rows of up to 256 columns, whose threads are in one warp.
CW_DEVICE float sum_over_row(float value, int row_bits) {
  for (int bit = 0; bit < row_bits; ++bit) value += shuffle_xor(value, 1 << bit);
  return value;
}

}  // namespace chunkwise::kernels
