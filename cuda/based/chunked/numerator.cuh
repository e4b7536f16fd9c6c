// The first stage of both tensor-core forms' backward passes: back through the division by z.
#pragma once

#include <cstdint>

#include "cuda/based/call.cuh"
#include "cuda/tile/rung.cuh"

namespace chunkwise::kernels::based::CW_RUNG {

/// The gradients of sum p v and of z, as float32 numbers for each token. (B8)
///
/// N = dO / z is never stored, as it would fall below float16's range. dO goes into the products as
/// it is, and 1 / z is its token's weight.
struct Numerator {
  Tokens weights;  ///< One if absent.
  Tokens dz;       ///< dz_total. Zero if absent.
  Tokens dz_parts;

  /// Without `use_norm` there are no weights, and dz is the caller's. With it a first kernel must
  /// write `weights`, and `parts` heads of `dz_parts` for each of dz's.
  Numerator(const Call& call, std::int64_t parts, Arena& workspace);

  /// Sums `dz_parts` into `dz`.
  void add_parts(void* stream) const;
};

}  // namespace chunkwise::kernels::based::CW_RUNG
