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

/// A tensor that is read and written eight columns at a time: in one access if it is aligned.
struct Pieces {
  Tokens tensor;
  bool aligned;

  explicit Pieces(const Tokens& given) : tensor(given), aligned(is_aligned(given)) {}

  CW_DEVICE Piece& at(std::int64_t index) const {
    return static_cast<Piece*>(tensor.data)[static_cast<std::uint64_t>(index) / kPiece];
  }

  CW_DEVICE Eight get(std::int64_t row, int column) const {
    Eight values;
    if (aligned && column < tensor.width) {
      const Piece piece = at(row + column);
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
      at(row + column) = is_fp16() ? make_piece<fp16>(values.x) : make_piece<bf16>(values.x);
      return;
    }
#pragma unroll
    for (int i = 0; i < kPiece; ++i) {
      if (column + i < tensor.width) tensor.set(row + column + i, values.x[i]);
    }
  }

  CW_DEVICE bool is_fp16() const { return tensor.dtype == DType::float16; }
};

struct Gather {
  static constexpr int kThreads = 128;
  static constexpr int kBlocksPerSm = 12;
  struct Shared {};

  Pieces result, parts, raw;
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

/// For a gather that only copies 16-bit rows. It moves Words as they are, and pads with zeros.
template <class Word>
struct CopyRows {
  static constexpr int kThreads = 128;
  static constexpr int kBlocksPerSm = 12;
  static constexpr int kLength = sizeof(Word) / 2;
  struct Shared {};

  Tokens to, from;
  int row_bits;

  CW_DEVICE void run(Shared& /*unused*/) const {
    for_each_piece<kThreads>(to, row_bits, [&](const RowPiece& at) {
      if (!at.is_own) return;
      // Neighbouring threads take neighbouring words, so that each access coalesces.
      const auto place = [&](int i) { return at.column / kPiece + (i << row_bits); };
      const Word* const source = words_of(from, at);
      Word* const target = words_of(to, at);
      Word words[kPiece / kLength] = {};
      unrolled<kPiece / kLength>([&](int i) {
        if (kLength * place(i) < from.width) words[i] = source[place(i)];
      });
      unrolled<kPiece / kLength>([&](int i) {
        if (kLength * place(i) < to.width) target[place(i)] = words[i];
      });
    });
  }

  CW_DEVICE static Word* words_of(const Tokens& tensor, const RowPiece& at) {
    return reinterpret_cast<Word*>(static_cast<std::uint16_t*>(tensor.data) + at.row_of(tensor));
  }
};

/// Whether the tensor is 16-bit, and every row is made of whole Words, each aligned to its size.
template <class Word>
bool is_made_of(const Tokens& tensor) {
  constexpr std::int64_t kLength = sizeof(Word) / 2;
  const auto steps_by_words = [](std::int64_t extent, std::int64_t stride) {
    return extent <= 1 || stride % kLength == 0;
  };
  return size_of(tensor.dtype) == 2 && tensor.width % kLength == 0 &&
         reinterpret_cast<std::uintptr_t>(tensor.data) % sizeof(Word) == 0 &&
         steps_by_words(tensor.batches, tensor.batch_stride) &&
         steps_by_words(tensor.tokens, tensor.token_stride) &&
         steps_by_words(tensor.heads, tensor.head_stride);
}

/// Returns false, and does nothing, unless both tensors are made of Words.
template <class Word>
bool copy_by(const Tokens& to, const Tokens& from, void* stream) {
  if (!is_made_of<Word>(to) || !is_made_of<Word>(from)) return false;
  const int row_bits = row_bits_for(to);
  launch(CopyRows<Word>{to, from, row_bits}, piece_blocks<CopyRows<Word>>(to, row_bits), stream);
  return true;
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
  if (!raw.data && parts.heads == result.heads && parts.dtype == result.dtype) {
    if (copy_by<HalfPiece>(result, parts, stream)) return;
    if (copy_by<std::uint16_t>(result, parts, stream)) return;
  }
  const int row_bits = row_bits_for(result);
  const Gather kernel{Pieces(result), Pieces(parts), Pieces(raw),
                      static_cast<int>(parts.heads / result.heads), row_bits};
  launch(kernel, piece_blocks<Gather>(result, row_bits), stream);
}

}  // namespace chunkwise::kernels
