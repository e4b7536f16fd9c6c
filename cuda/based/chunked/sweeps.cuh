// The arguments of Based's two chunked kernels. Both are linear attention on features that they
// build in shared memory, with values that have one more column, `extra`. A block takes 64 of the
// other columns.
//
//     kernel      for             query   key   value, extra   direction   given
//     values      o, z            q       k     v, 1           forwards
//     values      dv              k       q     N, dz          backwards
//     gradients   dq, 1 / z, dz   q       k     v, 1           forwards    dO, the caller's dz
//     gradients   dk              k       q     N, dz          backwards   v
#pragma once

#include <cstdint>

#include "cuda/based/fallback.cuh"
#include "cuda/io/copies.cuh"
#include "cuda/io/scalars.cuh"
#include "cuda/schedule/scheduler.cuh"
#include "cuda/sweep/sweep.cuh"

namespace chunkwise::kernels::based::CW_RUNG {

/// Values with their extra column. Each row of `map` counts times its token's weight.
struct ExtendedValues {
  TileLoader map;
  Tokens extra;
  float otherwise;   ///< The extra column, if that tensor is absent.
  Tokens weights{};  ///< One if absent. With them, `extra` is the Numerator's too.

  CW_DEVICE Pair read_extra(const ChunkRows& rows, int head) const {
    return read_scalars_or(extra, otherwise, rows, head);
  }

  struct Both {
    Pair extra, weights;
  };

  /// Issues both loads together. Each takes about as long as a chunk, and a branch between them
  /// would make the second wait for the first.
  CW_DEVICE Both read_both(const ChunkRows& rows, int head) const {
    if (!weights.data) return {read_extra(rows, head), read_scalars_or({}, 1, rows, head)};
    // The two are float32 and laid out alike.
    const std::int64_t first = weights.row(rows.batch, rows.first, head);
    const auto read = [&](const Tokens& floats, int t) {
      return float_from_bits(
          load_if(t < rows.count, static_cast<const std::uint32_t*>(floats.data) + first + t));
    };
    const int t = 2 * lane();
    return {{read(extra, t), read(extra, t + 1)}, {read(weights, t), read(weights, t + 1)}};
  }
};

struct Sweep : CommonSweep {
  TileLoader query, key;
  ExtendedValues value;
  FeatureMap query_map, key_map;
  int K, V;
  float scale;

  /// A state's ordinary columns in this slice, and its extra one.
  CW_DEVICE State slice_of(const State& state, const Work& work) const {
    return state.some_columns(kTile * work.slice, smaller(kTile, V - kTile * work.slice));
  }

  CW_DEVICE State extra_of(const State& state) const { return state.some_columns(V, 1); }
};

/// What the values kernel computes: the first two rows of the table above. Both also summarize the
/// segments of a split sequence. `exact_summary` only summarizes, for dq.
enum class Finds : std::uint8_t { outputs, dv, exact_summary };

struct ValueSweep : Sweep {
  Finds finds;
  FallbackFlags flags{};   ///< A forward sweep sets them.
  TileLoader out{};        ///< o or dv.
  Tokens z{};              ///< Where to write z, if anywhere.
  bool normalize = false;  ///< Whether to divide by z.
};

/// The gradients kernel reads the states in `carries`, and writes none.
struct GradientSweep : Sweep {
  ExtendedValues given;
  TileLoader out;  ///< With a head for each block: head * slices + slice.

  // The rest is for dq.
  FallbackFlags flags{};
  bool normalize = false;  ///< Whether o was divided by z. The sweep then writes the Numerator:
  Tokens weights{};
  Tokens dz_parts{};  ///< With a head for each block.
};

void launch_sweep(const ValueSweep& sweep, void* stream);
void launch_sweep(const GradientSweep& sweep, void* stream);

/// Calls f.operator()<T, kFinds>() for the sweep.
template <class Function>
void with_variant(const ValueSweep& sweep, const Function& f) {
  with_type(sweep.dtype, [&]<class T>() {
    if (sweep.finds == Finds::outputs) return f.template operator()<T, Finds::outputs>();
    if (sweep.finds == Finds::dv) return f.template operator()<T, Finds::dv>();
    return f.template operator()<T, Finds::exact_summary>();
  });
}

/// Calls f.operator()<T, kBackwards>() for the sweep.
template <class Function>
void with_variant(const GradientSweep& sweep, const Function& f) {
  with_type(sweep.dtype, [&]<class T>() {
    if (sweep.backward) return f.template operator()<T, /*kBackwards=*/true>();
    return f.template operator()<T, /*kBackwards=*/false>();
  });
}

}  // namespace chunkwise::kernels::based::CW_RUNG
