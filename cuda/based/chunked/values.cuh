// The roles of the kernel for Based's outputs and, sweeping backwards, its dv.
//
//     producer -- q, k, V, extra --> scorers -- Q, K, P, 1 / z --> carrier -- O --> producer
//
// Q and K are the features of q and k. The carrier has 64 columns of the state, transposed as in
// retention. One warp has the extra column, and hands it to the scorers with each chunk's inputs.
// The labels are those of docs/based.md.
#pragma once

#include <cstdint>

#include "cuda/based/chunked/moments.cuh"
#include "cuda/based/chunked/state.cuh"
#include "cuda/parallel/sum.cuh"
#include "cuda/tile/pipeline.cuh"
#include "cuda/tile/products.cuh"
#include "cuda/tile/sums.cuh"

namespace chunkwise::kernels::based::CW_RUNG {

template <class T>
struct ValueMemory {
  using Scheduler = SerialScheduler;
  static constexpr int kStages = kHopper ? 4 : 1;
  static constexpr int kFeatureSlots = kHopper ? 2 : 1;

  struct Stage {
    SharedTile<T> q[1], k[1];
    SharedTile<T> V[1];  ///< O overwrites it.
  };

  /// The values' extra column and, backwards, their weights.
  struct Extras {
    Vector value, weights;
  };

  struct Features {
    FeatureTiles<T> Q, K;
    SharedTile<T> P;
  };

  /// The row statistics of the Features. Only float16 has units: one for each query's row of Q and
  /// of P, so that no query can cost another its digits, and one for all of K.
  struct RowStats {
    Vector factors;  ///< The epilogue's factors: 1 / z if o is normalized, times P's unit.
    Vector Q_units, P_units;
    float K_unit;
    Vector K_sums[kFeatureTiles];  ///< For an exact summary.
  };

  Stage stages[kStages];
  Features features[kFeatureSlots];
  RowStats stats[kFeatureSlots];
  Extras extras[kStages];
  SharedMoments<T> moments[kStages];
  std::int16_t state_rows[kSlots];
  Pipeline<kStages> input_pipeline;
  Pipeline<kFeatureSlots> feature_pipeline;
  Scheduler::Shared schedule;

  CW_DEVICE auto pipelines() { return std::tie(input_pipeline, feature_pipeline); }
};

template <class T, Finds kFinds>
struct ValueRoles : BlockAtWork<ValueSweep, ValueMemory<T>> {
  using Base = BlockAtWork<ValueSweep, ValueMemory<T>>;
  using Base::memory, Base::sweep, Base::work;

  static constexpr bool kBackwards = kFinds == Finds::dv;
  static constexpr bool kIsExactSummary = kFinds == Finds::exact_summary;

  CW_DEVICE bool summarizes() const { return kIsExactSummary || sweep.summarizes(); }
  CW_DEVICE bool normalizes() const { return !kBackwards && sweep.normalize; }
  CW_DEVICE bool has_factors() const { return kNeedsUnits<T> || normalizes(); }
  CW_DEVICE int slot(int step) const { return memory.input_pipeline.slot(step); }
  CW_DEVICE auto& stage_at(int step) const { return memory.stages[slot(step)]; }
  CW_DEVICE auto& features_at(int step) const {
    return memory.features[memory.feature_pipeline.slot(step)];
  }
  CW_DEVICE auto& stats_at(int step) const {
    return memory.stats[memory.feature_pipeline.slot(step)];
  }
  CW_DEVICE float K_unit_at(int step) const {
    return kNeedsUnits<T> ? stats_at(step).K_unit : 1.0f;
  }
  CW_DEVICE auto& extras_at(int step) const { return memory.extras[slot(step)]; }

  /// The first warpgroup does this before any other work.
  CW_DEVICE static void clear_memory(const ValueSweep& sweep, Base::Memory& memory) {
    for (int i = thread_index(); i < kSlots; i += kGroup)
      memory.state_rows[i] = state_row(i, sweep.K);
    for (auto& features : memory.features) {
      clear_unused_slots(features.Q);
      clear_unused_slots(features.K);
    }
  }

  CW_DEVICE void score(int step) const {
    auto& in = stage_at(step);
    memory.input_pipeline.wait_full(step);
    if (summarizes()) {
      memory.feature_pipeline.wait_free(step);
      return featurize(step);
    }

    Accumulator dots;
    multiply<kChunkedK>(dots, in.q[0], transposed(in.k[0]));
    wait_for(dots);
    const Accumulator p = taylor(dots, sweep.scale);  // (B5)
    const RowsInUnits<T> P(kBackwards ? upper(p * extras_at(step).weights) : lower(p));
    const Pair z = kBackwards ? Pair{} : find_z(step, P);
    const Pair divisors{fast_reciprocal(z.first + linear::kNormalizerEpsilon),
                        fast_reciprocal(z.second + linear::kNormalizerEpsilon)};

    memory.feature_pipeline.wait_free(step);
    store(features_at(step).P, P.rounded);
    if (has_factors()) {
      store_own_rows(stats_at(step).factors, normalizes() ? P.units * divisors : P.units);
    }
    if constexpr (kNeedsUnits<T>) store_own_rows(stats_at(step).P_units, P.units);
    featurize(step);
    if (kFinds != Finds::outputs || !sweep.z.data || work.slice > 0) return;
    const ChunkRows rows = sweep.rows_at(work, step);
    for_own_rows(z, [&](int t, float sum) {
      if (t < rows.count) sweep.z.set(sweep.z.row(rows.batch, rows.first + t, work.head), sum);
    });
  }

  CW_DEVICE void featurize(int step) const {
    featurize_keys(step);
    if (!summarizes()) featurize_queries(step);
    fence_async();
    if constexpr (kIsExactSummary) sum_features(step);
    memory.feature_pipeline.fill(step);
  }

  CW_DEVICE void featurize_keys(int step) const {
    const float unit = write_key_features<kBackwards>(features_at(step).K, stage_at(step).k[0],
                                                      sweep.key_map, extras_at(step).weights);
    if (kNeedsUnits<T> && thread_index() % kGroup == 0) stats_at(step).K_unit = unit;
  }

  /// Backwards, the sweep's queries are the call's keys.
  CW_DEVICE void featurize_queries(int step) const {
    const SharedTile<T>& queries = stage_at(step).q[0];
    if constexpr (!kNeedsUnits<T> && kBackwards) {
      write_monomials(features_at(step).Q, queries);
    } else {
      const ScaledVector x(queries, sweep.query_map);
      const float unit = kNeedsUnits<T> ? top_unit(x.bound()) : 1.0f;
      if (kNeedsUnits<T> && own_half() == 0) stats_at(step).Q_units[own_token()] = unit;
      x.write_features(features_at(step).Q, in_unit<T>(1, unit));
    }
  }

  CW_DEVICE void sum_features(int step) const {
    auto& stats = stats_at(step);
    sync_group();  // K is complete.
#pragma unroll 1   // A scorer has registers for only one product at a time.
    for (int p = 0; p < kFeatureTiles; ++p) {
      FeatureSums sums;
      sums.start(features_at(step).K, p);
      store_own_rows(stats.K_sums[p], sums.finish(K_unit_at(step)));
    }
  }

  /// z for this thread's two rows. Only a forward sweep has one, and there the extra values are 1.
  /// It sums P after rounding, so that a token's weights add up to 1. (B6)
  CW_DEVICE Pair find_z(int step, const RowsInUnits<T>& P) const {
    const auto& moments = moments_at(step);
    const Block16<T> q = own_vectors(stage_at(step).q);
    const float factor = sweep.query_map.factor;
    const Pair earlier = moments.terms_of_z(q, factor, moments.slope_at(q, factor));
    const Accumulator weights = widen(P.rounded);
    float terms[4] = {};
    for_each_element([&](int i) { terms[i / 2 % 4] += weights.x[i]; });
    const Pair own = earlier + P.units * Pair{terms[0] + terms[2], terms[1] + terms[3]};
    const Pair z{sum_lanes<4>(own.first), sum_lanes<4>(own.second)};
    flag_cancellation(sweep, work, step, moments.terms_of_D(q, factor), z);
    return z;
  }

  CW_DEVICE void carry(int step, Carried& S) const {
    SharedTile<T>& values = stage_at(step).V[0];
    memory.input_pipeline.wait_full(step);
    const Operand<T> V = load(transposed(values));
    memory.feature_pipeline.wait_full(step);
    if (summarizes()) {
      summarize(step, V, S);
    } else {
      Accumulator O;
      start_outputs(step, V, S, O);
      wait_for(O);  // If the next products start before this, nvcc 13.5 serializes them all.
      start_adding(step, V, S);  // They overlap the epilogue.
      store(transposed(values), narrow<T>(has_factors() ? O * stats_at(step).factors : O));
      fence_async();
      wait_for(S.tiles);
    }
    memory.feature_pipeline.release(step);
    memory.input_pipeline.release(step);  // The producer may now store O.
  }

  /// O comes out transposed, and in the units of P. (B6)
  CW_DEVICE void start_outputs(int step, const Operand<T>& V, const Carried& S,
                               Accumulator& O) const {
    const auto& features = features_at(step);
    const auto read_state = [&](bool add, const auto& copy) {
      multiply(O, copy(S.tiles[0]), transposed(features.Q[0]), add);
      multiply_add(O, copy(S.tiles[1]), transposed(features.Q[1]));
      multiply<kUsedSlots % kTile>(O, copy(S.tiles[2]), transposed(features.Q[2]), /*add=*/true);
    };
    if constexpr (kNeedsUnits<T>) {
      const auto& stats = stats_at(step);
      const Pair units = top_units_of_rows(S.tiles);  // One for each of the values' channels.
      read_state(/*add=*/false,
                 [&](const Accumulator& tile) { return narrow<T>(per(units) * tile); });
      wait_for(O);
      O = (S.unit * units) * O * make_tile([&](int i) {
            return stats.Q_units.at_column(i) * per(stats.P_units.at_column(i));
          });
      multiply_add(O, V, transposed(features.P));
    } else {
      multiply(O, V, transposed(features.P));
      read_state(/*add=*/true, [](const Accumulator& tile) { return narrow<T>(tile); });
    }
  }

  /// (B7)
  CW_DEVICE void start_adding(int step, const Operand<T>& V, Carried& S) const {
    if constexpr (kNeedsUnits<T>) S.change_unit(K_unit_at(step));
    multiply_add(S.tiles, V, features_at(step).K);
  }

  /// The sweep for dq centres the states that an exact summary leaves, so the values' mean in them
  /// must be right to float32's precision. The extra column is then of the rounded features. And
  /// the tensor cores, whose sums round towards zero, add up only one chunk at a time.
  CW_DEVICE void summarize(int step, const Operand<T>& V, Carried& S) const {
    if constexpr (kIsExactSummary) {
      const float unit = K_unit_at(step);
      unrolled<kFeatureTiles>([&](int p) {
        S.tiles[p] = S.tiles[p] + unit * product(V, features_at(step).K[p]);
        S.sums[p] = S.sums[p] + unit * own_rows(stats_at(step).K_sums[p]);
      });
    } else {
      start_adding(step, V, S);
      wait_for(S.tiles);
    }
  }

  CW_DEVICE auto& moments_at(int step) const { return memory.moments[slot(step)]; }
  CW_DEVICE void add_to(Moments<T>& moments, int step) const {
    moments.template add<kBackwards>(stage_at(step).k, extras_at(step).value);
  }

  CW_DEVICE void load_state(Carried& S) const {
    const State first = sweep.slice_of(sweep.first_state(work), work);
    if (first.data) for_each_entry(S, [&](float& x, int f, int row) { x = first.get(f, row); });
    if constexpr (kIsExactSummary) {
      const State column = sweep.extra_of(sweep.first_state(work));
      unrolled<kFeatureTiles>([&](int p) {
        const auto at = [&](int i) {
          return column.get(memory.state_rows[kTile * p + row_of(i)], 0);
        };
        S.sums[p] = {at(0), at(2)};
      });
    }
  }

  CW_DEVICE void store_state(Carried& S) const {
    const State last = sweep.slice_of(sweep.last_state(work), work);
    if (!last.data) return;
    for_each_entry(S, [&](float x, int f, int row) { last.set(f, row, S.unit * x); });
    if (!kIsExactSummary || work.slice > 0) return;
    const State column = sweep.extra_of(sweep.last_state(work));
    unrolled<kFeatureTiles>([&](int p) {
      for_own_rows(S.sums[p], [&](int row, float sum) {
        column.set(memory.state_rows[kTile * p + row], 0, sum);
      });
    });
  }

  CW_DEVICE State last_moments() const {
    return work.slice == 0 && !kIsExactSummary ? sweep.last_state(work) : State{};
  }

  /// Calls f(element, its row of the state, its row of the tile).
  template <class Function>
  CW_DEVICE void for_each_entry(Carried& S, const Function& f) const {
    unrolled<kFeatureTiles>([&](int p) {
      for_each_element([&](int i) {
        f(S.tiles[p].x[i], memory.state_rows[kTile * p + column_of(i)], row_of(i));
      });
    });
  }

  CW_DEVICE void load_stage(int step) const {
    auto& in = stage_at(step);
    const ChunkRows rows = sweep.rows_at(work, step);
    auto&& full = memory.input_pipeline.full_barrier(step);
    sweep.key.load(in.k, rows, work.head, 0, full);
    if (!summarizes()) sweep.query.load(in.q, rows, work.head, 0, full);
    wait_for_stores();  // The store of the last O has finished reading this tile.
    sweep.value.map.load(in.V, rows, work.head, work.slice, full);
    memory.input_pipeline.fill(step);
  }

  CW_DEVICE void drain_stage(int step) const {
    if (summarizes()) return;
    sweep.out.store(stage_at(step).V, sweep.rows_at(work, step), work.head, work.slice);
  }

  using ExtraPairs = ExtendedValues::Both;

  /// One warp reads a chunk's per-token numbers from global memory, and later calls write_extras().
  CW_DEVICE ExtraPairs read_extras(int step) const {
    const ChunkRows rows = sweep.rows_at(work, step);
    if constexpr (kBackwards) return sweep.value.read_both(rows, work.head);
    return {sweep.value.read_extra(rows, work.head), Pair{}};
  }

  CW_DEVICE void write_extras(int step, const ExtraPairs& pairs) const {
    extras_at(step).value.pairs[lane()] = pairs.extra;
    if constexpr (kBackwards) extras_at(step).weights.pairs[lane()] = pairs.weights;
  }
};

}  // namespace chunkwise::kernels::based::CW_RUNG
