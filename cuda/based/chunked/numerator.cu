#include "cuda/based/chunked/numerator.cuh"

#include "cuda/common/pieces.cuh"
#include "cuda/linear/parallel.cuh"
#include "cuda/tile/launch.cuh"
#include "cuda/tile/shared.cuh"

namespace chunkwise::kernels::based::CW_RUNG {
namespace {

template <class T>
struct Divide {
  static constexpr int kThreads = 256;
  static constexpr int kBlocksPerSm = 6;
  struct Shared {};

  Tokens o, z, d_o, dz;
  int row_bits;

  CW_DEVICE void run(Shared& /*unused*/) const {
    for_each_piece<kThreads>(o, row_bits, [&](const RowPiece& at) {
      const auto piece_of = [&](const Tokens& tensor) -> Piece& {
        return static_cast<Piece*>(tensor.data)[(at.row_of(tensor) + at.column) / 8];
      };
      const bool inside = at.is_own && at.column < o.width;
      float out[8];
      float N[8];
      read_piece<T>(inside ? piece_of(o) : Piece{}, out);
      read_piece<T>(inside ? piece_of(d_o) : Piece{}, N);
      const float reciprocal =
          at.is_own ? 1 / (z.get(at.row_of(z)) + linear::kNormalizerEpsilon) : 0;
      float N_dot_o = 0;
#pragma unroll
      for (int i = 0; i < 8; ++i) N[i] *= reciprocal;
      // Of the rounded N, so that this cancels the mean of v in N v' + dz.
      const Piece rounded = make_piece<T>(N);
      read_piece<T>(rounded, N);
#pragma unroll
      for (int i = 0; i < 8; ++i) N_dot_o += N[i] * out[i];
      N_dot_o = sum_over_row(N_dot_o, row_bits);
      if (inside) piece_of(o) = rounded;
      if (inside && at.column == 0)
        z.set(at.row_of(z), (dz.data ? dz.get(at.row_of(dz)) : 0.0f) - N_dot_o);
    });
  }
};

}  // namespace

Numerator::Numerator(const Call& call, const Staged& d_o, Arena& workspace)
    : N(d_o.tensor()), dz(call.dz) {
  if (!call.use_norm) return;
  N = take_tokens(workspace, N, N.heads, N.width, N.dtype);
  dz = take_tokens(workspace, N, N.heads, 1, DType::float32);
}

void Numerator::divide(const Call& call, const Staged& d_o, void* stream) const {
  with_type(N.dtype, [&]<class T>() {
    const int row_bits = row_bits_for(N);
    launch(Divide<T>{N, dz, d_o.tensor(), call.dz, row_bits}, piece_blocks<Divide<T>>(N, row_bits),
           stream);
  });
}

}  // namespace chunkwise::kernels::based::CW_RUNG
