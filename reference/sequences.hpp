// Where each sequence lies in a call's tensors, whether they are batched or packed.
#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

#include "chunkwise/tensor.hpp"

namespace chunkwise::reference {

/// Consecutive tokens of one batch item.
struct Span {
  std::int64_t batch = 0;
  std::int64_t begin = 0;
  std::int64_t length = 0;

  /// How many runs of `size` tokens it makes. The last may be short.
  std::int64_t run_count(std::int64_t size) const {
    return length == 0 ? 0 : (length - 1) / size + 1;
  }

  /// Run i of those.
  Span run(std::int64_t i, std::int64_t size) const {
    return {batch, begin + i * size, std::min(size, length - i * size)};
  }
};

/// The sequences of a valid call with T tokens in each batch item.
class Sequences {
 public:
  Sequences(const ConstView& cu_seqlens, std::int64_t T);

  /// The tokens of sequence n.
  Span operator[](std::int64_t n) const;

  /// Zeroes the tokens that no sequence holds, in a result [B, T, heads] or [B, T, heads, dim].
  void zero_padding(const View& result) const;

 private:
  std::vector<std::int64_t> offsets_;  // empty unless packed
  std::int64_t T_;
};

}  // namespace chunkwise::reference
