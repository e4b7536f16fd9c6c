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

/// In float16, U and Z go from sweep to sweep with a unit for each tile: see tile/range.cuh. The
/// caller's tensors have none.
struct TileUnits {
  Table<float> table{};

  static TileUnits take(Arena& arena, const Call& call) {
    const auto tiles = call.v.dtype == DType::float16 ? divide_up(call.shape.V, kTile) : 0;
    return {arena.take_table<float>(call.shape.H, call.sequences.chunk_numbers(),
                                    static_cast<int>(tiles))};
  }

  /// Null for a tile that has none.
  CW_DEVICE float* find(const Work& work, int chunk, int tile) const {
    return tile < table.size ? table.at(work.head, work.segment.first_chunk + chunk) + tile
                             : nullptr;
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
  TileUnits query_units{}, b_units{};  ///< Read, in a sweep that does not solve.
  TileUnits u_units{};                 ///< Written, with u.

  void drop_outputs() { writes_out = writes_u = false; }

  /// The unit of tile p of the block's own part of a tensor of keys.
  template <class T, int kKeyTiles>
  CW_DEVICE float unit(const TileUnits& units, const Work& work, int step, int p) const {
    if constexpr (!kNeedsUnits<T>) return 1;
    const float* found =
        units.find(work, chunk_at(work, step), work.slice % key_slices * kKeyTiles + p);
    return found ? *found : 1.0f;
  }
};

void launch_sweep(const ChunkedSweep& sweep, void* stream);

#ifdef CW_HOPPER
/// The second sweep runs too if the first has_twin.
void launch_sweeps(const ChunkedSweep& sweep, const ChunkedSweep& twin, void* stream);
#endif

}  // namespace chunkwise::kernels::iplr::CW_RUNG
