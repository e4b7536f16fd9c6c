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
    const int first_column = kTile * tile + column_of(0);
    const int columns_left = static_cast<int>(tensor_.width) - first_column;
    float* const upper = static_cast<float*>(tensor_.data) + first_column +
                         tensor_.row(rows.batch, rows.first + row_of(0), head);
    float* const starts[] = {upper, upper + 8 * tensor_.token_stride};
    const int ends[] = {row_of(0) < rows.count ? columns_left : 0,
                        row_of(2) < rows.count ? columns_left : 0};
    const auto offset = [](int i) { return 8 * (i / 4) + i % 2; };
    const auto inside = [&](int i) { return offset(i) < ends[i / 2 % 2]; };
    const auto element = [&](int i) { return starts[i / 2 % 2] + offset(i); };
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
