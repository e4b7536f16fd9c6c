// What Based's two chunked kernels are told. Both are linear attention on features that they build
// in shared memory, with values that have one more column, `extra`. A block takes 64 of the others.
//
//     kernel      for    query   key   value, extra   direction   given
//     values      o, z   q       k     v, 1           forwards
//     values      dv     k       q     N, dz          backwards
//     gradients   dq     q       k     v, 1           forwards    N, dz
//     gradients   dk     k       q     N, dz          backwards   v, 1
#pragma once

#include "cuda/based/call.cuh"
#include "cuda/common/copies.cuh"
#include "cuda/common/grid.cuh"
#include "cuda/common/scalars.cuh"

namespace chunkwise::kernels::based::CW_RUNG {

/// Values with their extra column.
struct Extended {
  ChunkMap map;
  Tokens extra;
  float otherwise;  ///< The extra column, if that tensor is absent.

  CW_DEVICE Pair read_extra(const ChunkRows& rows, int head) const {
    return read_scalars_or(extra, otherwise, rows, head);
  }
};

struct Sweep : Grid {
  ChunkMap query, key;
  Extended value;
  FeatureMap query_map, key_map;
  int K, V;
  float scale;

  /// A state's ordinary columns in this slice, and its extra one.
  CW_DEVICE State slice_of(const State& state, const Task& task) const {
    return state.some_columns(kTile * task.slice, smaller(kTile, V - kTile * task.slice));
  }

  CW_DEVICE State extra_of(const State& state) const { return state.some_columns(V, 1); }

  /// Keeps the tokens that a query sees.
  CW_DEVICE Accumulator mask(const Accumulator& scores) const {
    return carries.backward ? upper(scores) : low(scores);
  }
};

struct ValueSweep : Sweep {
  ChunkMap out;
  Tokens z;        ///< Where to write the extra column's output, if anywhere.
  bool normalize;  ///< Whether to divide by that output.

  /// If so, it does the work of Numerator::divide() too, and writes N and dz in place of o and z.
  /// One block must have all the columns.
  bool divides = false;
  Extended incoming{};  ///< dO, and the caller's dz.
};

/// It reads the states in `carries`, and writes none.
struct GradientSweep : Sweep {
  Extended given;
  ChunkMap out;  ///< With a head for each block: head * slices + slice.
};

void launch_values(const ValueSweep& sweep, DType dtype, void* stream);
void launch_gradients(const GradientSweep& sweep, DType dtype, void* stream);

}  // namespace chunkwise::kernels::based::CW_RUNG
