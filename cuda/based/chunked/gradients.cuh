// Based's dq, and backwards, its dk, role by role. Call the vectors whose gradient is wanted x, and
// the others y.
//
//                +--> featurizers -- Y --> carrier -- gradient of x's features --+
//     feeder ----+                                                               +--> chainers
//                +--> scorer ------------- the rest of dx -----------------------+
//
// The carrier holds the state with a row for each feature, because here the product that reads it
// sums over its columns. One warp has the extra column, and hands it to the scorer. The chainers
// add the two parts of dx, and leave it in x's place for the feeder. The labels are those of
// docs/based.md.
#pragma once

#include "cuda/based/chunked/moments.cuh"
#include "cuda/tile/products.cuh"
#include "cuda/tile/turns.cuh"

namespace chunkwise::kernels::based::CW_RUNG {

template <class T>
struct GradientMemory {
  static constexpr int kStages = kHopper ? 3 : 1;
  static constexpr int kFeatureSlots = kHopper ? 2 : 1;

  struct Stage {
    SharedTile<T> x[1];  ///< dx takes its place.
    SharedTile<T> y[1];
    SharedTile<T> given[1];  ///< x's tokens' side of the product N V'.
    SharedTile<T> value[1];  ///< y's tokens' side.
  };

  /// The extra columns of those two. Only a head's first slice counts them.
  struct Extras {
    Vector given, value;
  };

  Stage stages[kStages];
  FeatureTiles<T> Y[kFeatureSlots];
  FeatureTiles<T> d_features[kFeatureSlots];
  float scorers_dx[kFeatureSlots][kChunkedK][kTile + 4];  ///< Transposed.
  Extras extras[kStages];
  SharedMoments<T> moments[kStages];
  Relay<kStages> input_ring;
  Relay<kFeatureSlots> feature_ring;
  Relay<kFeatureSlots> result_ring;
  Task task;
};

template <class T>
struct GradientRoles {
  using Tiles = Accumulator[kFeatureTiles];

  const GradientSweep& sweep;
  const Task& task;
  GradientMemory<T>& memory;

  CW_DEVICE int steps() const { return task.segment.chunks(); }
  CW_DEVICE auto& stage_at(int step) const { return memory.stages[memory.input_ring.slot(step)]; }
  CW_DEVICE auto& extras_at(int step) const { return memory.extras[memory.input_ring.slot(step)]; }

  /// The first warpgroup does this before any other work.
  CW_DEVICE void set_up() const {
    if (thread_index() >= kTile) return;
    for (auto& Y : memory.Y) clear_unused_slots(Y, thread_index());
  }

  CW_DEVICE void load_state(Tiles& S) const {
    const State columns = sweep.slice_of(sweep.first_state(task), task);
    unrolled<kFeatureTiles>([&](int p) { S[p] = {}; });
    if (!columns.data) return;
    unrolled<kFeatureTiles>([&](int p) {
      const int rows[] = {state_row(kTile * p + row_of(0), sweep.K),
                          state_row(kTile * p + row_of(2), sweep.K)};
      S[p] = make_tile([&](int i) { return columns.get(rows[i / 2 % 2], column_of(i)); });
    });
  }

  CW_DEVICE void featurize(int step, int token) const {
    memory.input_ring.wait_full(step);
    memory.feature_ring.wait_free(step);
    Scaled(stage_at(step).y[0], token, sweep.key_map)
        .write_features(memory.Y[memory.feature_ring.slot(step)], token);
    fence_async();
    memory.feature_ring.fill(step);
  }

  /// Two sums take turns, so that the tensor cores run on while one is stored.
  CW_DEVICE void carry(int step, Tiles& S) const {
    const auto& in = stage_at(step);
    auto& d_features = memory.d_features[memory.result_ring.slot(step)];
    const auto& Y = memory.Y[memory.feature_ring.slot(step)];
    Accumulator D[2];
    const auto read = [&](int p) { multiply(D[p % 2], narrow<T>(S[p]), transposed(in.given[0])); };
    const auto hand_on = [&](int p) { store(transposed(d_features[p]), narrow<T>(D[p % 2])); };

    memory.input_ring.wait_full(step);
    read(0);  // (B11), (B12)
    read(1);
    memory.result_ring.wait_free(step);
    wait_for<1>(D[0]);
    hand_on(0);
    read(2);
    wait_for<1>(D[1]);
    hand_on(1);
    memory.feature_ring.wait_full(step);
    unrolled<kFeatureTiles>(
        [&](int p) { multiply_add(S[p], transposed(Y[p]), in.value[0]); });  // (B7)
    wait_for<kFeatureTiles>(D[0]);
    hand_on(2);
    memory.result_ring.fill(step);
    wait_for(S);
    memory.feature_ring.release(step);
    memory.input_ring.release(step);
  }

  /// dx from within the chunk, and from the state's extra column.
  CW_DEVICE void score(int step) const {
    const auto& in = stage_at(step);
    const auto& extras = extras_at(step);
    Accumulator dots;
    Accumulator dP;
    memory.input_ring.wait_full(step);
    BlockSum slope = moments_at(step).slope_at(own_vectors(in.x), sweep.query_map.factor);
    multiply<kChunkedK>(dots, in.x[0], transposed(in.y[0]));
    multiply_rows(dP, in.given, in.value);
    wait_for(dots, dP);
    const Accumulator dS = make_tile([&](int i) {  // (B9)
      return (sweep.scale + sweep.scale * sweep.scale * dots.x[i]) *
             (dP.x[i] + extras.given.at_row(i) * extras.value.at_column(i));
    });
    Accumulator dx;
    multiply(dx, narrow<T>(sweep.mask(dS)), in.y[0]);  // (B11), (B12)
    unrolled<8>([&](int e) { slope.x[e] *= extras.given.at_row(e); });
    memory.result_ring.wait_free(step);
    wait_for(dx);
    auto& handed = memory.scorers_dx[memory.result_ring.slot(step)];
    unrolled<8>([&](int e) { handed[column_of(e)][row_of(e)] = dx.x[e] + slope.x[e]; });
    memory.result_ring.fill(step);
  }

  CW_DEVICE auto& moments_at(int step) const {
    return memory.moments[memory.input_ring.slot(step)];
  }
  CW_DEVICE void add_to(Moments<T>& moments, int step) const {
    moments.add(stage_at(step).y, extras_at(step).value);
  }
  CW_DEVICE static State last_moments() { return {}; }

  CW_DEVICE void chain(int step, int token) const {
    const int slot = memory.result_ring.slot(step);
    SharedTile<T>& x = stage_at(step).x[0];
    memory.input_ring.wait_full(step);
    memory.result_ring.wait_full(step);
    float dx[kChunkedK];
    unrolled<kChunkedK>([&](int i) { dx[i] = memory.scorers_dx[slot][i][token]; });
    Scaled(x, token, sweep.query_map).chain(memory.d_features[slot], token, dx);
    memory.result_ring.release(step);
    unrolled<kChunkedK / 8>([&](int c) { piece(x, token, c) = make_piece<T>(&dx[8 * c]); });
    fence_async();
    memory.input_ring.release(step);  // The feeder may now store dx.
  }

  CW_DEVICE void load_stage(int step) const {
    auto& in = stage_at(step);
    const ChunkRows rows = sweep.rows_at(task, step);
    auto&& landed = memory.input_ring.landing(step);
    sweep.key.load(in.y, rows, task.head, 0, landed);
    sweep.given.map.load(in.given, rows, task.head, task.slice, landed);
    sweep.value.map.load(in.value, rows, task.head, task.slice, landed);
    wait_for_stores();  // dx has left x's place.
    sweep.query.load(in.x, rows, task.head, 0, landed);
    memory.input_ring.fill(step);
  }

  CW_DEVICE void drain_stage(int step) const {
    sweep.out.store(stage_at(step).x, sweep.rows_at(task, step),
                    task.head * sweep.slices + task.slice, 0);
  }

  struct ExtraPairs {
    Pair given, value;
  };

  /// One warp calls these two.
  CW_DEVICE ExtraPairs read_extras(int step) const {
    const ChunkRows rows = sweep.rows_at(task, step);
    return {task.slice == 0 ? sweep.given.read_extra(rows, task.head) : Pair{},
            sweep.value.read_extra(rows, task.head)};
  }

  CW_DEVICE void write_extras(int step, const ExtraPairs& pairs) const {
    extras_at(step).given.pairs[lane()] = pairs.given;
    extras_at(step).value.pairs[lane()] = pairs.value;
  }
};

}  // namespace chunkwise::kernels::based::CW_RUNG
