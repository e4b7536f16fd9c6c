// Runs a small function on every row of a token tensor, with a warp for each row.
#pragma once

#include <algorithm>
#include <cstdint>

#include "cuda/schedule/sequences.cuh"
#include "cuda/tile/launch.cuh"
#include "cuda/tile/warps.cuh"

namespace chunkwise::kernels {

/// A token and a head.
struct Row {
  std::int64_t batch, token, head;

  CW_DEVICE float get(const Tokens& tensor, int column = 0) const {
    return tensor.get(tensor.row(batch, token, head) + column);
  }

  CW_DEVICE void set(const Tokens& tensor, int column, float value) const {
    tensor.set(tensor.row(batch, token, head) + column, value);
  }
};

/// With no branch, so that a thread's loads can all be in flight at once.
CW_DEVICE float entry_or_zero(const Tokens& tensor, const Row& row, int column) {
  const int last = static_cast<int>(tensor.width) - 1;
  const float entry = row.get(tensor, smaller(column, last));
  return column <= last ? entry : 0.0f;
}

template <class Function>
struct EachRow {
  static constexpr int kThreads = 256;
  static constexpr int kBlocksPerSm = 4;
  static constexpr int kWarps = kThreads / kWarp;
  struct Shared {};

  Function function;
  std::int64_t tokens, heads, rows;

  CW_DEVICE void run(Shared& /*unused*/) const {
    for (std::int64_t row = std::int64_t{block_index()} * kWarps + thread_index() / kWarp;
         row < rows; row += std::int64_t{block_count()} * kWarps) {
      function(Row{row / heads / tokens, row / heads % tokens, row % heads});
    }
  }
};

/// Calls function(Row) in all lanes of a warp, for each row of `like`.
template <class Function>
void for_each_row(const Tokens& like, const Function& function, void* stream) {
  using Kernel = EachRow<Function>;
  const std::int64_t rows = like.batches * like.tokens * like.heads;
  const std::int64_t resident = std::int64_t{2} * Kernel::kBlocksPerSm * current_gpu().sms;
  launch(Kernel{function, like.tokens, like.heads, rows},
         std::min(divide_up(rows, Kernel::kWarps), resident), stream);
}

}  // namespace chunkwise::kernels
