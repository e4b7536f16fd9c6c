// What IPLR's chunked kernel is told.
#pragma once

#include <cmath>

#include "cuda/io/copies.cuh"
#include "cuda/iplr/call.cuh"
#include "cuda/sweep/affine.cuh"

namespace chunkwise::kernels::iplr::CW_RUNG {

/// Where a sweep puts the call's scale.
///
/// Backwards, one sweep finds Z for a state that others build again, and nothing corrects those. So
/// all must write the very same terms, and none may round a scaled value. The values take only the
/// scale's power of two. The state and Z are held divided by the rest of it, which is the `unit`.
struct Scaling {
  float value = 1, out = 1, unit = 1;

  static Scaling of(const Way& way) {
    if (way.order == Order::forwards) return {.out = way.scale};
    const float power = std::isnormal(way.scale) ? std::ldexp(1.0f, std::ilogb(way.scale)) : 0;
    const float rest = power > 0 ? way.scale / power : 1;
    return way.backwards() ? Scaling{power, rest, rest} : Scaling{.out = rest};
  }
};

/// The sweep of call.cuh.
struct ChunkedSweep : Grid {
  ChunkMap query, key, value, a, b, u;
  ChunkMap out;  ///< With a head for each part: head * key_slices + the block's key slice.
  Way way;
  Scaling scaling;
  bool writes_out;
  bool writes_u;
};

void launch_chunked(const ChunkedSweep& sweep, DType dtype, BlockShape shape, void* stream);

}  // namespace chunkwise::kernels::iplr::CW_RUNG
