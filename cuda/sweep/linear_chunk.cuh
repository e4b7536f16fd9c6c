// A carrier's work on one chunk of linear attention with a decay, for retention and simple GLA. It
// holds 64 columns of the state in its registers, and computes every product transposed. The labels
// are those of docs/retention.md.
//
// The decay comes as `weights`, which has
//
//     read     a Vector: the weight of the state, for each query
//     write    a Vector: the weight of each value, in the state
//     whole    a float: the weight of the state, over the chunk
#pragma once

#include "cuda/sweep/state_tiles.cuh"

namespace chunkwise::kernels::inline CW_RUNG {

/// A chunk's P, which the scorer has rounded as an addend(), and the pipeline that it comes by.
template <class T, class ScorePipeline>
struct Scores {
  const SharedTile<T>& P;
  const Vector& units;
  ScorePipeline& pipeline;
  int item;
};

template <class T, class ScorePipeline>
CW_DEVICE Scores<T, ScorePipeline> scores_at(ScorePipeline& pipeline, int item,
                                             const SharedTile<T>& P, const Vector& units) {
  return {P, units, pipeline, item};
}

/// (R6)
template <class T, int kKeyTiles>
CW_DEVICE void start_state_update(Accumulator (&S)[kKeyTiles], const Operand<T>& V,
                                  const SharedTile<T> (&K)[kKeyTiles], const auto& weights) {
  const auto written = addend<T>(widen(V) * weights.write);
#pragma unroll
  for (int p = 0; p < kKeyTiles; ++p) S[p] = weights.whole * S[p];
  add_rounded(S, written, K);
}

/// Takes the state through the chunk. `in` has its K.
template <class T, int kKeyTiles>
CW_DEVICE void update_state(Accumulator (&S)[kKeyTiles], const auto& in,
                            const SharedTile<T>& values, const auto& weights) {
  start_state_update(S, load(transposed(values)), in.K, weights);
  wait_for(S);
}

/// The same, and overwrites `values` with the output. `in` has Q too.
template <class T, int kKeyTiles, class ScorePipeline>
CW_DEVICE void output_and_update(Accumulator (&S)[kKeyTiles], const auto& in, SharedTile<T>& values,
                                 const auto& weights, const Scores<T, ScorePipeline>& scores) {
  Accumulator O;
  read_state<T>(O, S, in.Q);
  O = O * weights.read;
  Operand<T> V = load(transposed(values));
  scores.pipeline.wait_full(scores.item);
  add_scored(O, V, scores.P, scores.units);  // (R5)
  wait_for(O);
  scores.pipeline.release(scores.item);
  // Beside O and a state of four tiles, there are too few registers to keep V through a wgmma.
  if constexpr (kHopper && kKeyTiles == 4) V = load(transposed(values));
  store(transposed(values), narrow<T>(O));

  start_state_update(S, V, in.K, weights);
  fence_async();
  wait_for(S);
}

}  // namespace chunkwise::kernels::inline CW_RUNG
