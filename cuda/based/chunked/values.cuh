// Based's outputs, and backwards, its dv, role by role.
//
//     feeder -- q, k, V, extra --> scorers -- Q, K, P, 1 / z --> carrier -- O --> feeder
//
// Q and K are the features of q and k. The carrier has 64 columns of the state, transposed as in
// retention. One warp has the extra column, and hands it to the scorers with each chunk's inputs.
// The labels are those of docs/based.md.
#pragma once

#include <cstdint>

#include "cuda/based/chunked/moments.cuh"
#include "cuda/linear/parallel.cuh"
#include "cuda/tile/products.cuh"
#include "cuda/tile/sums.cuh"
#include "cuda/tile/turns.cuh"

namespace chunkwise::kernels::based::CW_RUNG {

template <class T, bool kDivides>
struct ValueMemory {
  static constexpr int kHopperStages = kDivides ? 3 : 4;
  static constexpr int kStages = kHopper ? kHopperStages : 1;
  static constexpr int kFeatureSlots = kHopper ? 2 : 1;

  struct Stage {
    SharedTile<T> q[1], k[1];
    SharedTile<T> V[kDivides ? 2 : 1]
                   [1];  ///< O takes its place. Or dO follows it, and N takes that.

    CW_DEVICE auto& dO() { return V[1]; }
  };

  struct Extras {
    Vector value, dz;
  };

  struct Features {
    FeatureTiles<T> Q, K;
    SharedTile<T> P;
  };

  Stage stages[kStages];
  Features features[kFeatureSlots];
  Extras extras[kStages];
  SharedMoments<T> moments[kStages];
  Vector N_dot_O[kFeatureSlots][4];  ///< Each warp's share.
  Vector divisors[kFeatureSlots];    ///< 1 / z.
  std::int16_t state_rows[kSlots];
  Relay<kStages> input_ring;
  Relay<kFeatureSlots> feature_ring;
  Task task;
};

template <class T, bool kDivides>
struct ValueRoles {
  using Tiles = Accumulator[kFeatureTiles];

  const ValueSweep& sweep;
  const Task& task;
  ValueMemory<T, kDivides>& memory;

  CW_DEVICE int steps() const { return task.segment.chunks(); }
  CW_DEVICE int slot(int step) const { return memory.input_ring.slot(step); }
  CW_DEVICE auto& stage_at(int step) const { return memory.stages[slot(step)]; }
  CW_DEVICE auto& features_at(int step) const {
    return memory.features[memory.feature_ring.slot(step)];
  }
  CW_DEVICE auto& divisors_at(int step) const {
    return memory.divisors[memory.feature_ring.slot(step)];
  }

  /// The first warpgroup does this before any other work.
  CW_DEVICE void set_up() const {
    for (int i = thread_index(); i < kSlots; i += kGroup)
      memory.state_rows[i] = state_row(i, sweep.K);
    for (auto& features : memory.features) {
      clear_unused_slots(thread_index() < kTile ? features.Q : features.K, thread_index() % kTile);
    }
  }

  CW_DEVICE void score(int step) const {
    auto& in = stage_at(step);
    memory.input_ring.wait_full(step);
    if (!kDivides && sweep.summarize) {
      memory.feature_ring.wait_free(step);
      return featurize(step);
    }

    Accumulator dots;
    multiply<kChunkedK>(dots, in.q[0], transposed(in.k[0]));
    wait_for(dots);
    const Operand<T> P = narrow<T>(sweep.mask(taylor(dots, sweep.scale)));  // (B5)
    const Pair z = sweep.normalize || sweep.z.data ? find_z(step, P) : Pair{};
    const Pair divisors{fast_reciprocal(z.first + linear::kNormalizerEpsilon),
                        fast_reciprocal(z.second + linear::kNormalizerEpsilon)};
    if constexpr (kDivides) {
      store(in.dO()[0], narrow<T>(divisors * widen(load(in.dO()[0]))));  // N = dO / z. (B8)
    }

    memory.feature_ring.wait_free(step);
    store(features_at(step).P, P);
    for_own_rows(divisors, [&](int t, float divisor) { divisors_at(step)[t] = divisor; });
    featurize(step);
    if (kDivides || !sweep.z.data || task.slice > 0) return;
    const ChunkRows rows = sweep.rows_at(task, step);
    for_own_rows(z, [&](int t, float sum) {
      if (t < rows.count) sweep.z.set(sweep.z.row(rows.batch, rows.first + t, task.head), sum);
    });
  }

  /// Half the threads take a key each, and half a query.
  CW_DEVICE void featurize(int step) const {
    const int token = thread_index() % kTile;
    const bool is_query = thread_index() % kGroup >= kTile;
    const auto& in = stage_at(step);
    if (!(is_query && sweep.summarize)) {
      Scaled(is_query ? in.q[0] : in.k[0], token, is_query ? sweep.query_map : sweep.key_map)
          .write_features(is_query ? features_at(step).Q : features_at(step).K, token);
    }
    fence_async();
    memory.feature_ring.fill(step);
  }

  /// Only a sweep forwards has a z, and there the extra values are 1. It sums P as it is rounded,
  /// so that a token's weights add up to 1. (B6)
  CW_DEVICE Pair find_z(int step, const Operand<T>& P) const {
    const Pair earlier =
        moments_at(step).terms_of_z(own_vectors(stage_at(step).q), sweep.query_map.factor);
    const Accumulator weights = widen(P);
    float terms[] = {earlier.first, earlier.second, 0, 0};
    for_each_element([&](int i) { terms[i / 2 % 4] += weights.x[i]; });
    return {sum_lanes<4>(terms[0] + terms[2]), sum_lanes<4>(terms[1] + terms[3])};
  }

  CW_DEVICE void carry(int step, Tiles& S) const {
    const auto& features = features_at(step);
    SharedTile<T>& values = stage_at(step).V[0][0];
    memory.input_ring.wait_full(step);
    const Operand<T> V = load(transposed(values));
    memory.feature_ring.wait_full(step);
    if (!kDivides && sweep.summarize) {
      multiply_add(S, V, features.K);
      wait_for(S);
    } else {
      Accumulator O;
      multiply(O, V, transposed(features.P));  // (B6)
      multiply_add(O, narrow<T>(S[0]), transposed(features.Q[0]));
      multiply_add(O, narrow<T>(S[1]), transposed(features.Q[1]));
      multiply<kUsedSlots % kTile>(O, narrow<T>(S[2]), transposed(features.Q[2]), true);
      multiply_add(S, V, features.K);  // (B7)
      wait_for<kFeatureTiles>(O);
      if constexpr (kDivides) {
        write_dz(step, O);
      } else {
        store(transposed(values), narrow<T>(sweep.normalize ? O * divisors_at(step) : O));
        fence_async();
      }
      wait_for(S);
    }
    memory.feature_ring.release(step);
    memory.input_ring.release(step);  // The feeder may now store O.
  }

  /// The caller's dz, less N'o. That is of the rounded N, so that it cancels the mean of v. (B8)
  CW_DEVICE void write_dz(int step, const Accumulator& O) const {
    auto& N_dot_O = memory.N_dot_O[memory.feature_ring.slot(step)];
    const Accumulator N = widen(load(transposed(stage_at(step).dO()[0])));
    N_dot_O[warp_in_group()].pairs[lane()] = warp_column_sums(N * O);
    sync_group();  // The sums are whole.
    if (warp_in_group() != step % 4) return;
    const Pair sums = sum_vectors(N_dot_O);
    const Pair divisors = divisors_at(step).pairs[lane()];
    const Pair N_dot_o{sums.first * divisors.first, sums.second * divisors.second};
    write_scalars(sweep.z, sweep.rows_at(task, step), task.head,
                  memory.extras[slot(step)].dz.pairs[lane()] - N_dot_o);
  }

  CW_DEVICE auto& moments_at(int step) const { return memory.moments[slot(step)]; }
  CW_DEVICE void add_to(Moments<T>& moments, int step) const {
    moments.add(stage_at(step).k, memory.extras[slot(step)].value);
  }

  CW_DEVICE void load_state(Tiles& S) const {
    const State first = sweep.slice_of(sweep.first_state(task), task);
    unrolled<kFeatureTiles>([&](int p) { S[p] = {}; });
    if (first.data) for_each_entry(S, [&](float& x, int f, int row) { x = first.get(f, row); });
  }

  CW_DEVICE void store_state(Tiles& S) const {
    const State last = sweep.slice_of(sweep.last_state(task), task);
    if (last.data) for_each_entry(S, [&](float x, int f, int row) { last.set(f, row, x); });
  }

  CW_DEVICE State last_moments() const {
    return task.slice == 0 ? sweep.last_state(task) : State{};
  }

  /// Calls f(element, its row of the state, its row of the tile).
  template <class Function>
  CW_DEVICE void for_each_entry(Tiles& S, const Function& f) const {
    unrolled<kFeatureTiles>([&](int p) {
      for_each_element(
          [&](int i) { f(S[p].x[i], memory.state_rows[kTile * p + column_of(i)], row_of(i)); });
    });
  }

  CW_DEVICE void load_stage(int step) const {
    auto& in = stage_at(step);
    const ChunkRows rows = sweep.rows_at(task, step);
    auto&& landed = memory.input_ring.landing(step);
    sweep.key.load(in.k, rows, task.head, 0, landed);
    if (!sweep.summarize) sweep.query.load(in.q, rows, task.head, 0, landed);
    wait_for_stores();  // O or N has left.
    if constexpr (kDivides) sweep.incoming.map.load(in.dO(), rows, task.head, 0, landed);
    sweep.value.map.load(in.V[0], rows, task.head, task.slice, landed);
    memory.input_ring.fill(step);
  }

  CW_DEVICE void drain_stage(int step) const {
    if (sweep.summarize) return;
    sweep.out.store(stage_at(step).V[kDivides ? 1 : 0], sweep.rows_at(task, step), task.head,
                    task.slice);
  }

  struct ExtraPairs {
    Pair value, dz;
  };

  /// One warp calls these two.
  CW_DEVICE ExtraPairs read_extras(int step) const {
    const ChunkRows rows = sweep.rows_at(task, step);
    return {sweep.value.read_extra(rows, task.head),
            kDivides ? sweep.incoming.read_extra(rows, task.head) : Pair{}};
  }

  CW_DEVICE void write_extras(int step, const ExtraPairs& pairs) const {
    memory.extras[slot(step)].value.pairs[lane()] = pairs.value;
    memory.extras[slot(step)].dz.pairs[lane()] = pairs.dz;
  }
};

}  // namespace chunkwise::kernels::based::CW_RUNG
