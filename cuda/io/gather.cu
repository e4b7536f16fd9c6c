#include "cuda/io/gather.cuh"

#include <cstdint>

#include "cuda/io/pieces.cuh"
#include "cuda/tile/launch.cuh"
#include "cuda/tile/shared.cuh"
#include "cuda/tile/warps.cuh"

namespace chunkwise::kernels {
namespace {

constexpr int kPiece = 8;

struct Eight {
  float x[kPiece] = {};
};

/// Whether the tensor is 16-bit, and every row is made of whole Runs, each aligned to its size.
template <class Run>
bool is_made_of(const Tokens& tensor) {
  constexpr std::int64_t kLength = sizeof(Run) / 2;
  const auto steps_by_runs = [](std::int64_t extent, std::int64_t stride) {
    return extent <= 1 || stride % kLength == 0;
  };
  return size_of(tensor.dtype) == 2 && tensor.width % kLength == 0 &&
         reinterpret_cast<std::uintptr_t>(tensor.data) % sizeof(Run) == 0 &&
         steps_by_runs(tensor.batches, tensor.batch_stride) &&
         steps_by_runs(tensor.tokens, tensor.token_stride) &&
         steps_by_runs(tensor.heads, tensor.head_stride);
}

/// A tensor that is read and written eight columns at a time: by Runs if it is made of them, and
/// otherwise by elements. A Run is a Piece, or a HalfPiece for rows such as those of 100 columns.
template <class Run>
struct Pieces {
  static constexpr int kLength = sizeof(Run) / 2;

  Tokens tensor;
  bool aligned;

  explicit Pieces(const Tokens& given) : tensor(given), aligned(is_made_of<Run>(given)) {}

  CW_DEVICE Run& at(std::int64_t index) const {
    return static_cast<Run*>(tensor.data)[static_cast<std::uint64_t>(index) / kLength];
  }

  /// The last piece of a row may have only its first half.
  CW_DEVICE Piece get_piece(std::int64_t row, int column) const {
    const Run first = at(row + column);
    if constexpr (kLength == kPiece) {
      return first;
    } else {
      const Run second = column + kLength < tensor.width ? at(row + column + kLength) : Run{};
      return {{first.pair[0], first.pair[1], second.pair[0], second.pair[1]}};
    }
  }

  CW_DEVICE void set_piece(std::int64_t row, int column, const Piece& piece) const {
    if constexpr (kLength == kPiece) {
      at(row + column) = piece;
    } else {
      const int second = column + kLength;
      at(row + column) = {{piece.pair[0], piece.pair[1]}};
      if (second < tensor.width) at(row + second) = {{piece.pair[2], piece.pair[3]}};
    }
  }

  CW_DEVICE Eight get(std::int64_t row, int column) const {
    Eight values;
    if (aligned && column < tensor.width) {
      const Piece piece = get_piece(row, column);
      is_fp16() ? read_piece<fp16>(piece, values.x) : read_piece<bf16>(piece, values.x);
      return values;
    }
#pragma unroll
    for (int i = 0; i < kPiece; ++i) {
      if (column + i < tensor.width) values.x[i] = tensor.get(row + column + i);
    }
    return values;
  }

  CW_DEVICE void set(std::int64_t row, int column, const Eight& values) const {
    if (aligned && column < tensor.width) {
      set_piece(row, column, is_fp16() ? make_piece<fp16>(values.x) : make_piece<bf16>(values.x));
      return;
    }
#pragma unroll
    for (int i = 0; i < kPiece; ++i) {
      if (column + i < tensor.width) tensor.set(row + column + i, values.x[i]);
    }
  }

  CW_DEVICE bool is_fp16() const { return tensor.dtype == DType::float16; }
};

template <class Run>
struct Gather {
  static constexpr int kThreads = 128;
  static constexpr int kBlocksPerSm = 12;
  struct Shared {};

  Pieces<Run> result, parts, raw;
  int parts_per_head;
  int row_bits;

  CW_DEVICE void run(Shared& /*unused*/) const {
    for_each_piece<kThreads>(result.tensor, row_bits, [&](const RowPiece& at) {
      Eight sum =
          sum_parts(parts.tensor.row(at.batch, at.token, at.head * parts_per_head), at.column);
      if (raw.tensor.data) sum = through_norm(sum, raw.get(at.row_of(raw.tensor), at.column));
      if (at.is_own) result.set(at.row_of(result.tensor), at.column, sum);
    });
  }

  CW_DEVICE Eight sum_parts(std::int64_t row, int column) const {
    Eight sum = parts.get(row, column);
    for (int part = 1; part < parts_per_head; ++part) {
      const Eight next = parts.get(row + part * parts.tensor.head_stride, column);
#pragma unroll
      for (int i = 0; i < kPiece; ++i) sum.x[i] += next.x[i];
    }
    return sum;
  }

  /// dx = r (dy - r^2 (x'dy) x), where y = r x and r = 1 / sqrt(x'x + epsilon). (D15)
  CW_DEVICE Eight through_norm(const Eight& dy, const Eight& x) const {
    const float r = inverse_norm(dot(x, x));
    const float along = r * r * dot(x, dy);
    const float factor = parts.is_fp16() ? 1.0f : r;
    Eight dx;
#pragma unroll
    for (int i = 0; i < kPiece; ++i) dx.x[i] = factor * (dy.x[i] - along * x.x[i]);
    return dx;
  }

  CW_DEVICE float dot(const Eight& a, const Eight& b) const {
    float sum = 0;
#pragma unroll
    for (int i = 0; i < kPiece; ++i) sum += a.x[i] * b.x[i];
    return sum_over_row(sum, row_bits);
  }
};

template <class Run>
void gather_by(const Tokens& result, const Tokens& parts, const Tokens& raw, void* stream) {
  const int row_bits = row_bits_for(result);
  const Gather<Run> kernel{Pieces<Run>(result), Pieces<Run>(parts), Pieces<Run>(raw),
                           static_cast<int>(parts.heads / result.heads), row_bits};
  launch(kernel, piece_blocks<Gather<Run>>(result, row_bits), stream);
}

/// A block takes a state at a time.
struct CopyStates {
  static constexpr int kThreads = 256;
  static constexpr int kBlocksPerSm = 4;
  struct Shared {};

  States to, from;
  std::int64_t heads;

  CW_DEVICE void run(Shared& /*unused*/) const {
    const std::int64_t n = block_index() / heads;
    const std::int64_t head = block_index() % heads;
    copy_state<kThreads>(to.at(n, head), from.at(n, head));
  }
};

}  // namespace

void copy_states(const States& to, const States& from, std::int64_t count, std::int64_t heads,
                 void* stream) {
  launch(CopyStates{to, from, heads}, count * heads, stream);
}

bool is_aligned(const Tokens& tensor) { return is_made_of<Piece>(tensor); }

void gather(const Tokens& result, const Tokens& parts, const Tokens& raw, void* stream) {
  if (result.batches * result.tokens * result.heads == 0) return;
  const auto has_only_halves = [](const Tokens& tensor) {
    return is_made_of<HalfPiece>(tensor) && !is_aligned(tensor);
  };
  if (has_only_halves(result) || has_only_halves(parts)) {
    gather_by<HalfPiece>(result, parts, raw, stream);
  } else {
    gather_by<Piece>(result, parts, raw, stream);
  }
}

}  // namespace chunkwise::kernels
