// The arguments of IPLR's chunked kernel.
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

  static Scaling of(const Direction& direction) {
    if (direction.order == Order::forwards) return {.out = direction.scale};
    const float power =
        std::isnormal(direction.scale) ? std::ldexp(1.0f, std::ilogb(direction.scale)) : 0;
    const float rest = power > 0 ? direction.scale / power : 1;
    return direction.backwards() ? Scaling{power, rest, rest} : Scaling{.out = rest};
  }
};

/// The sweep of call.cuh.
struct ChunkedSweep : CommonSweep {
  TileLoader query, key, value, a, b, u;
  TileLoader out;  ///< With a head for each part: head * key_slices + the block's key slice.
  Direction direction;
  Scaling scaling;
  bool writes_out;
  bool writes_u;

  void drop_outputs() { writes_out = writes_u = false; }
};

void launch_sweep(const ChunkedSweep& sweep, void* stream);

}  // namespace chunkwise::kernels::iplr::CW_RUNG
