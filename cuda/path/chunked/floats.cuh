// Moves tiles of a float32 tensor straight between global memory and registers.
#pragma once

#include <cstdint>

#include "cuda/io/copies.cuh"
#include "cuda/tile/registers.cuh"

namespace chunkwise::kernels::path::CW_RUNG {

/// Whatever lies past a chunk's rows or the tensor's width reads as zero, and is not written.
class FloatTiles {
 public:
  explicit FloatTiles(const Tokens& tensor)
      : tensor_(tensor),
        paired_(reinterpret_cast<std::uintptr_t>(tensor.data) % sizeof(Pair) == 0 &&
                (tensor.width | tensor.batch_stride | tensor.token_stride | tensor.head_stride) %
                        2 ==
                    0) {}

  CW_DEVICE Accumulator read(const ChunkRows& rows, int head, int tile) const {
    Accumulator values{};
    visit(
        rows, head, tile, [&](int i, const float& one) { values.x[i] = one; },
        [&](int i, const Pair& two) {
          const auto [first, second] = two;
          values.x[i] = first;
          values.x[i + 1] = second;
        });
    return values;
  }

  CW_DEVICE void write(const ChunkRows& rows, int head, int tile, const Accumulator& values) const {
    visit(
        rows, head, tile, [&](int i, float& one) { one = values.x[i]; },
        [&](int i, Pair& two) { two = {values.x[i], values.x[i + 1]}; });
  }

 private:
  template <class One, class Two>
  CW_DEVICE void visit(const ChunkRows& rows, int head, int tile, const One& one,
                       const Two& two) const {
    const auto inside = [&](int i) {
      return row_of(i) < rows.count &&
             kTile * tile + column_of(i) < static_cast<int>(tensor_.width);
    };
    const auto element = [&](int i) {
      const std::int64_t row = tensor_.row(rows.batch, rows.first + row_of(i), head);
      return static_cast<float*>(tensor_.data) + row + kTile * tile + column_of(i);
    };
    if (paired_) {
      unrolled<16>([&](int j) {
        if (inside(2 * j)) two(2 * j, *reinterpret_cast<Pair*>(element(2 * j)));
      });
    } else {
      for_each_element([&](int i) {
        if (inside(i)) one(i, *element(i));
      });
    }
  }

  Tokens tensor_;
  bool paired_;  ///< Whether two neighbouring floats can move in one 8-byte access.
};

}  // namespace chunkwise::kernels::path::CW_RUNG
