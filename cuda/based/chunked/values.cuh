// Based's outputs, and backwards, its dv, role by role.
//
//                +--> featurizer -- Q, K --+
//     feeder ----+                         +--> carrier -- O --> feeder
//                +--> scorer -- P, 1 / z --+
//
// Q and K are the features of q and k. The carrier has 64 columns of the state, transposed as in
// retention, and the scorer has the extra column. The labels are those of docs/based.md.
#pragma once

#include <cstdint>

#include "cuda/based/chunked/moments.cuh"
#include "cuda/linear/parallel.cuh"
#include "cuda/tile/products.cuh"
#include "cuda/tile/turns.cuh"

namespace chunkwise::kernels::based::CW_RUNG {

template <class T>
struct ValueMemory {
  static constexpr int kStages = kHopper ? 4 : 1;
  static constexpr int kFeatureSlots = kHopper ? 2 : 1;

  struct Stage {
    SharedTile<T> q[1], k[1];
    SharedTile<T> V[1];  ///< O takes its place.
  };

  struct Features {
    FeatureTiles<T> Q, K;
    SharedTile<T> P;
  };

  Stage stages[kStages];
  Features features[kFeatureSlots];
  Vector extra[kStages];
  Vector divisors[kFeatureSlots];  ///< 1 / z.
  std::int16_t state_rows[kSlots];
  Relay<kStages> input_ring;
  Relay<kFeatureSlots> feature_ring;
  Task task;
};

template <class T>
struct ValueRoles {
  using Tiles = Accumulator[kFeatureTiles];

  const ValueSweep& sweep;
  const Task& task;
  ValueMemory<T>& memory;

  CW_DEVICE int steps() const { return task.segment.chunks(); }
  CW_DEVICE int slot(int step) const { return memory.input_ring.slot(step); }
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

  /// Half the threads take a key each, and half a query.
  CW_DEVICE void featurize(int step) const {
    const int token = thread_index() % kTile;
    const bool is_query = thread_index() % kGroup >= kTile;
    const auto& in = memory.stages[slot(step)];
    memory.input_ring.wait_full(step);
    memory.feature_ring.wait_free(step);
    if (!(is_query && sweep.summarize)) {
      Scaled(is_query ? in.q[0] : in.k[0], token, is_query ? sweep.query_map : sweep.key_map)
          .write_features(is_query ? features_at(step).Q : features_at(step).K, token);
    }
    fence_async();
    memory.feature_ring.fill(step);
  }

  CW_DEVICE void score(int step, Moments<T>& moments) const {
    const auto& in = memory.stages[slot(step)];
    memory.input_ring.wait_full(step);
    memory.feature_ring.wait_free(step);
    if (!sweep.summarize) {
      const Block16<T> q = own_vectors(in.q);
      const Accumulator P = sweep.mask(taylor(sweep.scale * dots_of(q, in.k)));  // (B5)
      store(features_at(step).P, narrow<T>(P));
      if (sweep.normalize || sweep.z.data) find_z(step, P, moments.read(q));
    }
    fence_async();
    memory.feature_ring.fill(step);
    moments.add(in.k, memory.extra[slot(step)]);
    fence_async();
    memory.input_ring.release(step);
  }

  /// Only a sweep forwards has a z, and there the extra values are 1. It sums P as it is rounded,
  /// so that a token's weights add up to 1. (B6)
  CW_DEVICE void find_z(int step, const Accumulator& P, BlockSum z) const {
    unrolled<4>([&](int j) { z = Block16<T>::left(block_of(P, j)).times(all_ones<T>(), z); });
    if (lane() % 4 != 0) return;
    const ChunkRows rows = sweep.rows_at(task, step);
    unrolled<2>([&](int h) {
      const int t = row_of(2 * h);
      divisors_at(step)[t] = fast_reciprocal(z.x[2 * h] + linear::kNormalizerEpsilon);
      if (sweep.z.data && task.slice == 0 && t < rows.count) {
        sweep.z.set(sweep.z.row(rows.batch, rows.first + t, task.head), z.x[2 * h]);
      }
    });
  }

  CW_DEVICE void carry(int step, Tiles& S) const {
    const auto& features = features_at(step);
    SharedTile<T>& values = memory.stages[slot(step)].V[0];
    memory.input_ring.wait_full(step);
    const Operand<T> V = load(transposed(values));
    memory.feature_ring.wait_full(step);
    if (sweep.summarize) {
      multiply_add(S, V, features.K);
      wait_for(S);
    } else {
      Accumulator O;
      multiply(O, V, transposed(features.P));  // (B6)
      unrolled<kFeatureTiles>(
          [&](int p) { multiply_add(O, narrow<T>(S[p]), transposed(features.Q[p])); });
      multiply_add(S, V, features.K);  // (B7)
      wait_for<kFeatureTiles>(O);
      store(transposed(values), narrow<T>(sweep.normalize ? O * divisors_at(step) : O));
      fence_async();
      wait_for(S);
    }
    memory.feature_ring.release(step);
    memory.input_ring.release(step);  // The feeder may now store O.
  }

  CW_DEVICE void load_state(Tiles& S) const {
    const State first = sweep.slice_of(sweep.first_state(task), task);
    for_each_entry(S, [&](float& x, int f, int row) { x = first.get(f, row); });
  }

  CW_DEVICE void store_state(Tiles& S) const {
    const State last = sweep.slice_of(sweep.last_state(task), task);
    if (last.data) for_each_entry(S, [&](float x, int f, int row) { last.set(f, row, x); });
  }

  CW_DEVICE void store_moments(const Moments<T>& moments) const {
    sync_group();  // All have read the first state, which may be in the same place.
    if (task.slice == 0 && warp_in_group() == 0) moments.store(sweep.last_state(task));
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
    auto& in = memory.stages[slot(step)];
    const ChunkRows rows = sweep.rows_at(task, step);
    auto&& landed = memory.input_ring.landing(step);
    sweep.key.load(in.k, rows, task.head, 0, landed);
    if (!sweep.summarize) sweep.query.load(in.q, rows, task.head, 0, landed);
    wait_for_stores();  // O has left V's place.
    sweep.value.map.load(in.V, rows, task.head, task.slice, landed);
    memory.input_ring.fill(step);
  }

  CW_DEVICE void drain_stage(int step) const {
    if (sweep.summarize) return;
    sweep.out.store(memory.stages[slot(step)].V, sweep.rows_at(task, step), task.head, task.slice);
  }

  /// One warp calls these two.
  CW_DEVICE Pair read_extras(int step) const {
    return sweep.value.read_extra(sweep.rows_at(task, step), task.head);
  }

  CW_DEVICE void write_extras(int step, Pair extra) const {
    memory.extra[slot(step)].pairs[lane()] = extra;
  }
};

}  // namespace chunkwise::kernels::based::CW_RUNG
