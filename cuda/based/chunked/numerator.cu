#include "cuda/based/chunked/numerator.cuh"

#include "cuda/io/gather.cuh"

namespace chunkwise::kernels::based::CW_RUNG {
namespace {

/// One float32 for each token and head. A head's tokens are neighbours, as a chunk reads them.
Tokens take_scalars(Arena& workspace, const Tokens& like, std::int64_t heads) {
  Tokens scalars = take_tokens(workspace, like, heads, 1, DType::float32);
  scalars.token_stride = 1;
  scalars.head_stride = like.tokens;
  return scalars;
}

}  // namespace

Numerator::Numerator(const Call& call, std::int64_t parts, Arena& workspace) : dz(call.dz) {
  if (!call.use_norm) return;
  weights = take_scalars(workspace, call.q, call.shape.H);
  dz = take_scalars(workspace, call.q, call.shape.H);
  dz_parts = parts > 1 ? take_scalars(workspace, call.q, call.shape.H * parts) : dz;
}

void Numerator::add_parts(void* stream) const {
  if (dz_parts.heads > dz.heads) gather(dz, dz_parts, {}, stream);
}

}  // namespace chunkwise::kernels::based::CW_RUNG
