// The roles of the kernel for Based's dq and, sweeping backwards, its dk. Call the vectors whose
// gradient is wanted x, and the others y.
//
//                 +--> mapper -- Y --> carrier -- gradient of x's features --+
//     producer ---+                                                          +--> mapper
//                 +--> scorer -------- the rest of dx -----------------------+
//
// The mapper finds Y, the features of y. The carrier holds the state with a row for each feature,
// because here the product that reads it sums over its columns. One warp has the extra column, and
// passes it to the scorer. The mapper is also the epilogue: it applies the chain rule, adds the
// parts of dx, and overwrites x with it for the producer to store. The labels are those of
// docs/based.md.
//
// The sweep for dq comes first, and only its epilogue learns z and dO'o. So the rest works on dO as
// it is, with a state that is centred (centre.cuh), and the epilogue goes through the division.
#pragma once

#include "cuda/based/chunked/centre.cuh"
#include "cuda/based/chunked/moments.cuh"
#include "cuda/parallel/sum.cuh"
#include "cuda/tile/pipeline.cuh"
#include "cuda/tile/products.cuh"
#include "cuda/tile/sums.cuh"

namespace chunkwise::kernels::based::CW_RUNG {

/// 16 float32s for each token of a chunk, in shared memory.
class TokenVectors {
 public:
  /// A warp stores the vectors of its 16 tokens.
  CW_DEVICE void store(const BlockSum& block) {
    unrolled<4>([&](int m) {
      Quad& four = quads_[column_of(2 * m) / 4][row_of(2 * m)];
      reinterpret_cast<Pair*>(&four)[lane() % 2] = {block.x[2 * m], block.x[2 * m + 1]};
    });
  }

  /// Adds this thread's half of its token's vector, times a factor.
  CW_DEVICE void add_to(float (&sums)[kHalf], float factor) const {
    unrolled<2>([&](int c) {
      const Quad four = quads_[2 * own_half() + c][own_token()];
      unrolled<4>([&](int i) { sums[4 * c + i] += factor * four.x[i]; });
    });
  }

 private:
  Quad quads_[kChunkedK / 4][kTile + 4];  ///< The padding spreads a store over the banks.
};

template <class T>
struct GradientMemory {
  using Scheduler = SerialScheduler;
  static constexpr int kStages = kHopper ? 3 : 1;
  static constexpr int kFeatureSlots = kHopper ? 2 : 1;

  struct Stage {
    SharedTile<T> x[1];  ///< dx overwrites it.
    SharedTile<T> y[1];
    SharedTile<T>
        given[1];  ///< The factor of N V' that belongs to x's tokens: dO for dq, v for dk.
    SharedTile<T> value[1];  ///< The other factor, which belongs to y's tokens.
  };

  struct Extras {
    Vector value;        ///< The extra column of Stage::value, which goes into the moments.
    Vector weights;      ///< For dk: 1 / z of the queries.
    Vector dz;           ///< For dq it is the caller's. Only a head's first slice counts it.
    Vector given_units;  ///< In float16: the unit of each token's row of d_features.
  };

  /// What the epilogue needs besides d_features.
  struct Results {
    Vector units[kFeatureTiles];  ///< In float16: the unit of each slot of d_features.
    TokenVectors dx;              ///< The scorer's part of dx.

    // For dq: the chunk's own share of z and the state's, their gradients, and m of (B15).
    Vector own_z, earlier_z, own_mean;
    TokenVectors own_slope, earlier_slope;
  };

  Stage stages[kStages];
  FeatureTiles<T> Y[kFeatureSlots];
  FeatureTiles<T> d_features[kFeatureSlots];
  Results results[kFeatureSlots];
  float Y_units[kFeatureSlots];  ///< In float16.
  Extras extras[kStages];
  SharedMoments<T> moments[kStages];
  Centre centre;
  Pipeline<kStages> input_pipeline;
  Pipeline<kFeatureSlots> feature_pipeline;
  Pipeline<kFeatureSlots> result_pipeline;
  Scheduler::Shared schedule;

  CW_DEVICE auto pipelines() { return std::tie(input_pipeline, feature_pipeline, result_pipeline); }
};

template <class T, bool kBackwards>
struct GradientRoles : BlockAtWork<GradientSweep, GradientMemory<T>> {
  using Base = BlockAtWork<GradientSweep, GradientMemory<T>>;
  using Base::memory, Base::sweep, Base::work;

  CW_DEVICE auto& stage_at(int step) const {
    return memory.stages[memory.input_pipeline.slot(step)];
  }
  CW_DEVICE auto& extras_at(int step) const {
    return memory.extras[memory.input_pipeline.slot(step)];
  }
  CW_DEVICE auto& results_at(int step) const {
    return memory.results[memory.result_pipeline.slot(step)];
  }
  CW_DEVICE float& Y_unit_at(int step) const {
    return memory.Y_units[memory.feature_pipeline.slot(step)];
  }

  /// Whether the state is centred. Without the division by z nothing cancels.
  CW_DEVICE bool centres() const { return !kBackwards && sweep.normalize; }

  /// The first warpgroup does this before any other work.
  CW_DEVICE static void clear_memory(const GradientSweep& /*sweep*/, Base::Memory& memory) {
    for (auto& Y : memory.Y) clear_unused_slots(Y);
  }

  CW_DEVICE void load_state(Carried& S) const {
    const State first = sweep.first_state(work);
    const State columns = sweep.slice_of(first, work);
    if (columns.data) {
      unrolled<kFeatureTiles>([&](int p) {
        const int rows[] = {state_row(kTile * p + row_of(0), sweep.K),
                            state_row(kTile * p + row_of(2), sweep.K)};
        S.tiles[p] = make_tile([&](int i) { return columns.get(rows[i / 2 % 2], column_of(i)); });
      });
    }
    if (centres()) memory.centre.start(S, sweep.extra_of(first), sweep.K);
  }

  CW_DEVICE void featurize(int step) const {
    const SharedTile<T>& y = stage_at(step).y[0];
    auto& Y = memory.Y[memory.feature_pipeline.slot(step)];
    memory.input_pipeline.wait_full(step);
    if constexpr (kNeedsUnits<T>) choose_given_unit(step);
    memory.feature_pipeline.wait_free(step);
    const float unit = write_key_features<kBackwards>(Y, y, sweep.key_map, extras_at(step).weights);
    if (kNeedsUnits<T> && thread_index() % kGroup == 0) Y_unit_at(step) = unit;
    fence_async();
    memory.feature_pipeline.fill(step);
  }

  /// A unit that exceeds the sum of the magnitudes in a token's row of `given`. Divided by it, that
  /// row's product with a row of the state's copy stays within float16's range.
  CW_DEVICE void choose_given_unit(int step) const {
    float sum = 0;
    unrolled<4>([&](int group) {
      float eight[kHalf];
      read_piece<T>(own_piece(stage_at(step).given, group), eight);
      unrolled<kHalf>([&](int e) { sum += std::abs(eight[e]); });
    });
    const float unit = unit_of(2 * (sum + of_other_half(sum)));
    if (own_half() == 0) extras_at(step).given_units[own_token()] = unit;
  }

  /// Reads the features' gradients from the state, and adds the chunk to it. D is double-buffered,
  /// so that one product runs while the other is stored.
  CW_DEVICE void carry(int step, Carried& S) const {
    const auto& in = stage_at(step);
    auto& d_features = memory.d_features[memory.result_pipeline.slot(step)];
    const auto& Y = memory.Y[memory.feature_pipeline.slot(step)];
    Accumulator D[2];
    PerFeature units;
    const auto read = [&](int p) {
      const RowsInUnits<T> copy(S.tiles[p]);
      units[p] = S.unit * copy.units;
      multiply(D[p % 2], copy.rounded, transposed(in.given[0]));
    };
    const auto store_gradients = [&](int p) {
      if constexpr (kNeedsUnits<T>) store_own_rows(results_at(step).units[p], units[p]);
      store(transposed(d_features[p]), narrow<T>(make_tile([&](int i) {
              return in_unit<T>(D[p % 2].x[i], extras_at(step).given_units.at_column(i));
            })));
    };

    memory.input_pipeline.wait_full(step);
    read(0);  // (B11), (B12)
    read(1);
    memory.result_pipeline.wait_free(step);
    if constexpr (kNeedsUnits<T>) memory.feature_pipeline.wait_full(step);  // For given_units.
    wait_for<1>(D[0]);
    store_gradients(0);
    read(2);
    wait_for<1>(D[1]);
    store_gradients(1);
    memory.feature_pipeline.wait_full(step);
    if constexpr (kNeedsUnits<T>) S.change_unit(Y_unit_at(step));
    unrolled<kFeatureTiles>(
        [&](int p) { multiply_add(S.tiles[p], transposed(Y[p]), in.value[0]); });  // (B7)
    wait_for<kFeatureTiles>(D[0]);
    store_gradients(2);
    memory.result_pipeline.fill(step);
    wait_for(S.tiles);
    memory.input_pipeline.release(step);
    if (centres()) memory.centre.subtract(S, Y);
    memory.feature_pipeline.release(step);
    if (centres() && step % Centre::kChunksBetweenMoves == 0) memory.centre.move_to_mean(S);
  }

  /// dx from within the chunk, and from the state's extra column.
  CW_DEVICE void score(int step) const {
    const auto& in = stage_at(step);
    Accumulator dots;
    Accumulator dP;
    memory.input_pipeline.wait_full(step);
    const Block16<T> x = own_vectors(in.x);
    const BlockSum slope = moments_at(step).slope_at(x, sweep.query_map.factor);
    multiply<kChunkedK>(dots, in.x[0], transposed(in.y[0]));
    multiply_rows(dP, in.given, in.value);
    memory.result_pipeline.wait_free(step);
    if constexpr (kBackwards) {
      wait_for(dots, dP);
      score_keys(step, derivatives(dots), dP, slope);
    } else {
      const Pair earlier_z = store_earlier(step, x, slope);
      const Pair D = moments_at(step).terms_of_D(x, sweep.query_map.factor);
      wait_for(dots, dP);
      const Pair own_z = score_queries(step, lower(derivatives(dots)), lower(dP));
      flag_cancellation(sweep, work, step, D, earlier_z + own_z);
    }
    memory.result_pipeline.fill(step);
  }

  /// 1 + X, the derivative of p.
  CW_DEVICE Accumulator derivatives(const Accumulator& dots) const {
    return make_tile([&](int i) { return 1 + sweep.scale * dots.x[i]; });
  }

  /// The gradient of x, from the product of y and `dX`.
  CW_DEVICE BlockSum gradient_of(const Accumulator& sums, const RowsInUnits<T>& dX) const {
    return block_of((sweep.scale * dX.units) * sums, 0);
  }

  CW_DEVICE void score_keys(int step, const Accumulator& derivatives, const Accumulator& dP,
                            const BlockSum& slope) const {
    const auto& extras = extras_at(step);
    const RowsInUnits<T> dX(upper(derivatives * make_tile([&](int i) {  // (B9)
                                    return dP.x[i] * extras.weights.at_column(i) +
                                           extras.dz.at_column(i);
                                  })));
    const BlockSum dk = gradient_of(product(dX.rounded, stage_at(step).y[0]), dX);  // (B12)
    results_at(step).dx.store(work.slice == 0 ? dk + slope : dk);  // v's extra column is 1.
  }

  /// Hands the state's share of z, and its gradient, to the epilogue. Returns that share.
  CW_DEVICE Pair store_earlier(int step, const Block16<T>& q, const BlockSum& slope) const {
    const Pair terms = moments_at(step).terms_of_z(q, sweep.query_map.factor, slope);
    const Pair z{sum_lanes<4>(terms.first), sum_lanes<4>(terms.second)};
    store_own_rows(results_at(step).earlier_z, z);
    results_at(step).earlier_slope.store(slope);
    return z;
  }

  /// Both tiles are lower triangles. Returns the chunk's own share of z.
  CW_DEVICE Pair score_queries(int step, const Accumulator& derivatives,
                               const Accumulator& dP) const {
    // p is half of 1 + the square of its derivative.
    RowSums squares;
    RowSums weighted;
    squares.add(derivatives * derivatives);
    weighted.add(
        make_tile([&](int i) { return (1 + derivatives.x[i] * derivatives.x[i]) * dP.x[i]; }));
    const Pair seen{static_cast<float>(row_of(0) + 1), static_cast<float>(row_of(2) + 1)};
    const Pair z = 0.5f * (seen + squares.own());
    const Pair mean = 0.5f * weighted.own() *
                      Pair{centres() ? fast_reciprocal(z.first) : 0.0f,
                           centres() ? fast_reciprocal(z.second) : 0.0f};
    const RowsInUnits<T> dX(derivatives * (dP - mean));  // (B9)
    const RowsInUnits<T> of_z(derivatives);
    Accumulator dq;
    Accumulator slope;
    multiply(dq, dX.rounded, stage_at(step).y[0]);  // (B11)
    multiply(slope, of_z.rounded, stage_at(step).y[0]);

    auto& results = results_at(step);
    store_own_rows(results.own_z, z);
    store_own_rows(results.own_mean, mean);
    wait_for(dq, slope);
    results.dx.store(gradient_of(dq, dX));
    results.own_slope.store(gradient_of(slope, of_z));
    return z;
  }

  CW_DEVICE auto& moments_at(int step) const {
    return memory.moments[memory.input_pipeline.slot(step)];
  }
  CW_DEVICE void add_to(Moments<T>& moments, int step) const {
    moments.template add<kBackwards>(stage_at(step).y, extras_at(step).value);
  }
  CW_DEVICE static State last_moments() { return {}; }

  /// It follows featurize(step), which has waited for the inputs.
  CW_DEVICE void chain(int step) const {
    const auto& results = results_at(step);
    const ScaledVector x(stage_at(step).x[0], sweep.query_map);
    memory.result_pipeline.wait_full(step);
    const Chained chained =
        x.chain(memory.d_features[memory.result_pipeline.slot(step)], results.units);
    const float unit = kNeedsUnits<T> ? extras_at(step).given_units[own_token()] : 1.0f;
    const Division division = kBackwards ? Division{} : divide(step, chained, unit);
    const float factor = division.weight * unit * sweep.query_map.factor;
    float dx[kHalf];
    unrolled<kHalf>([&](int i) { dx[i] = factor * chained.dx[i]; });
    results.dx.add_to(dx, division.weight);
    if constexpr (!kBackwards) {
      results.own_slope.add_to(dx, division.of_own_slope);
      results.earlier_slope.add_to(dx, division.of_earlier_slope);
    }
    memory.result_pipeline.release(step);
    sync_warp();  // The token's other thread has read x.
    own_piece(stage_at(step).x, 0) = make_piece<T>(dx);
    fence_async();
    memory.input_pipeline.release(step);  // The producer may now store dx.
  }

  /// The factors of the parts of a token's dq.
  struct Division {
    float weight = 1;
    float of_own_slope = 0, of_earlier_slope = 0;
  };

  /// Goes back through the division by z, and writes the Numerator. It never forms o. (B15)
  CW_DEVICE Division divide(int step, const Chained& chained, float unit) const {
    const int token = own_token();
    const float dz = extras_at(step).dz[token];
    if (!centres()) return {1, dz, dz};
    const auto& results = results_at(step);
    const float own_z = results.own_z[token];
    const float earlier_z = results.earlier_z[token];
    const float weight = fast_reciprocal(own_z + earlier_z + linear::kNormalizerEpsilon);
    const float mean = results.own_mean[token];
    const float centre = unit * chained.at_centre;
    const float dot = unit * chained.dot;
    const auto above_o = [&](float x) {  // dz + (x - dO'o) / z
      const float sum =
          linear::kNormalizerEpsilon * x + own_z * (x - mean) + earlier_z * (x - centre) - dot;
      return dz + weight * (weight * sum);
    };

    const ChunkRows rows = sweep.rows_at(work, step);
    const auto write = [&](const Tokens& floats, int head, float value) {
      static_cast<float*>(floats.data)[floats.row(rows.batch, rows.first, head) + token] = value;
    };
    if (token < rows.count && own_half() == 0) {  // (B8)
      write(sweep.dz_parts, work.head * sweep.slices + work.slice, above_o(0));
      if (work.slice == 0) write(sweep.weights, work.head, weight);
    }
    return {weight, above_o(mean), above_o(centre)};
  }

  CW_DEVICE void load_stage(int step) const {
    auto& in = stage_at(step);
    const ChunkRows rows = sweep.rows_at(work, step);
    auto&& full = memory.input_pipeline.full_barrier(step);
    sweep.key.load(in.y, rows, work.head, 0, full);
    sweep.given.map.load(in.given, rows, work.head, work.slice, full);
    sweep.value.map.load(in.value, rows, work.head, work.slice, full);
    wait_for_stores();  // The store of the last dx has finished reading this tile.
    sweep.query.load(in.x, rows, work.head, 0, full);
    memory.input_pipeline.fill(step);
  }

  CW_DEVICE void drain_stage(int step) const {
    sweep.out.store(stage_at(step).x, sweep.rows_at(work, step),
                    work.head * sweep.slices + work.slice, 0);
  }

  struct ExtraPairs {
    Pair value, weights, dz;
  };

  /// One warp reads a chunk's per-token numbers from global memory, and later calls write_extras().
  CW_DEVICE ExtraPairs read_extras(int step) const {
    const ChunkRows rows = sweep.rows_at(work, step);
    if constexpr (kBackwards) {
      const auto [dz, weights] = sweep.value.read_both(rows, work.head);
      return {dz, weights, work.slice == 0 ? dz : Pair{}};
    } else {
      return {read_scalars_or({}, 1, rows, work.head), Pair{},
              work.slice == 0 ? sweep.given.read_extra(rows, work.head) : Pair{}};
    }
  }

  CW_DEVICE void write_extras(int step, const ExtraPairs& pairs) const {
    auto& extras = extras_at(step);
    extras.value.pairs[lane()] = pairs.value;
    if constexpr (kBackwards) extras.weights.pairs[lane()] = pairs.weights;
    extras.dz.pairs[lane()] = pairs.dz;
  }
};

}  // namespace chunkwise::kernels::based::CW_RUNG
