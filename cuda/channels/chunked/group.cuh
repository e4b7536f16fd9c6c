// A warpgroup of either sweep: its memory, its loads, and its products with the state. rounds.cuh
// says in which order it works.
#pragma once

#include <type_traits>

#include "cuda/channels/chunked/slot.cuh"
#include "cuda/channels/chunked/trace.cuh"
#include "cuda/schedule/scheduler.cuh"
#include "cuda/sweep/affine.cuh"
#include "cuda/sweep/stops.cuh"

namespace chunkwise::kernels::channels::CW_RUNG {

template <class L>
struct RoundMemory {
  using Scheduler = std::conditional_t<L::kFed, OverlappingScheduler<2 * kGroup>, SerialScheduler>;

  /// A warpgroup's own.
  union Own {
    GateTile<typename L::T> later_gates;
    /// Its tile of v or do for each slot, which the output overwrites.
    SharedTile<typename L::T> columns[2];
  };

  Slot<L> slots[L::kSlots];
  Own own[L::kGroups];
  Leaving<L> leaving[L::kSlots];  ///< For each warpgroup, or if that is fed, for each slot.
  Barrier loaded[L::kGroups][2];
  Pipeline<L::kSlots> pipeline;  ///< In place of those barriers, if it is fed.
  Scheduler::Shared schedule;

  /// A Triangle brings no zeros, so a block of a prepared sweep writes them once, as it starts.
  CW_DEVICE void clear_factors() {
    for (Slot<L>& slot : slots) clear(slot.factors);
    fence_async();
  }
};

/// Inputs arrive in place, so a warpgroup has two batches of loads under way.
struct Producers {
  SerialProducer early;  ///< Into its slot: the first tile of keys, and then any factors.
  SerialProducer late;   ///< Into its Own too: each later tile of keys, and then the columns.
};

/// What both sweeps' warpgroups do in the same way.
template <class L>
struct Group {
  using T = L::T;
  using Memory = RoundMemory<L>;
  using Page = Accumulator[L::kTilesAtOnce];
  using Tiles = Accumulator[L::kKeyTiles];
  static constexpr int kGroups = L::kGroups;
  static constexpr bool kPaged = L::kPaged;
  static constexpr bool kPrepared = L::kPrepared;

  const ChannelSweep& sweep;
  const Work& work;
  Memory& memory;
  std::conditional_t<L::kFed, std::tuple<>, Producers&> producers;
  int index;
  /// Transposed, like every tile that it meets. A paged state is indexed by a variable, which puts
  /// it in local memory. If it were a member, all the other members would go there too.
  std::conditional_t<L::kPaged, Tiles&, Tiles> S{};
  float segment_decay = 1;          ///< GLA's Phi is diagonal, and each thread has one entry.
  int end = work.segment.chunks();  ///< The step of the next stop. No round or load goes past it.

  CW_DEVICE Slot<L>& own_slot() const { return memory.slots[index]; }
  CW_DEVICE SharedTile<T>& columns(int i) const { return memory.own[index].columns[i]; }
  CW_DEVICE StatePart part() const { return {sweep, work, kGroups, index}; }

  /// Only GLA's blocks divide the keys, into at most two slices.
  CW_DEVICE int has_key_slices() const { return !L::kSolves && sweep.key_slices > 1 ? 1 : 0; }
  CW_DEVICE int key_slice() const { return work.slice & has_key_slices(); }
  CW_DEVICE int first_key_tile() const { return key_slice() * L::kKeyTiles; }

  CW_DEVICE int key_tiles() const {
    return smaller(L::kKeyTiles, sweep.inputs.key_tiles() - first_key_tile());
  }

  /// Past the caller's columns in a slice that finds Phi, whose values are zero.
  CW_DEVICE int value_tile() const { return (work.slice >> has_key_slices()) * kGroups + index; }

  CW_DEVICE bool has_columns() const {
    if (!part().finds_phi()) return value_tile() < sweep.inputs.value_tiles();
    return value_tile() - (sweep.slices - sweep.phi_slices) * kGroups < sweep.inputs.key_tiles();
  }

  CW_DEVICE void start(const auto& first) {
    if constexpr (L::kTilesAtOnce == 2) {
      if (key_tiles() == 1) {
        unrolled<L::kSlots / kGroups>([&](int i) { clear_second_tile(memory.slots[index + i]); });
      }
    }
    part().load(S, first);
  }

  CW_DEVICE void write_state(const auto& to) const {
    part().store(S, to);
    if (L::kSolves || !sweep.summarizes() || value_tile() > 0) return;
    const State Phi = part().Phi();
    const int own = first_key_tile() * kTile + thread_index();
    for (int row = 0; row < Phi.K; ++row) Phi.set(row, own, row == own ? segment_decay : 0.0f);
  }

  /// It is never prepared, but takes part in the products.
  CW_DEVICE static void clear_second_tile(Slot<L>& slot) {
    clear(slot.operands[1]);
    if (warp_in_group() == 0) slot.of_keys[1].decay.pairs[lane()] = Pair{};
    if (thread_index() % kGroup == 0) slot.of_keys[1].units = {};
    if constexpr (L::kFed) {
      fence_async();
      sync_group();  // Its products follow with no other barrier.
    }
  }

  CW_DEVICE KeyTiles<L, T>& keys(int p) const { return own_slot().operands[p % L::kTilesAtOnce]; }

  CW_DEVICE GateTile<T>& gates(int p) const {
    return p == 0 && !L::kPaged ? own_slot().scratch.first_gates : memory.own[index].later_gates;
  }

  CW_DEVICE void load_keys(const ChunkAt& chunk, int p, auto&& full) const {
    keys(p).load(gates(p), sweep.inputs, chunk, first_key_tile() + p, full);
  }

  CW_DEVICE void load_prepared(Slot<L>& slot, const ChunkAt& chunk, auto&& full) const {
    static_assert(sizeof slot.of_keys[0] == sizeof(OperandScaleBytes));
    fetch(slot.operands, sweep.prepared.operands.at(chunk.head, chunk.number), full,
          key_tiles() * sizeof slot.operands[0]);
    fetch(slot.of_keys, sweep.prepared.scales.at(chunk.head, chunk.number), full,
          key_tiles() * sizeof slot.of_keys[0]);
    fetch(slot.scales, kept_scales(chunk), full);
  }

  /// The later warps of a warpgroup call it. wait() must return once the slot is free.
  CW_DEVICE void load_prepared_factors(Slot<L>& slot, const ChunkAt& chunk,
                                       const auto& wait) const {
    sweep.prepared.with_own_factor(chunk, [&](int factor, const Triangle& kept) {
      kept.load_into(slot.factors[factor], wait);
    });
  }

  /// Brings a prepared chunk's operands and its columns into the L2 cache.
  CW_DEVICE void prefetch_prepared(const ChunkAt& chunk) const {
    prefetch_run(sweep.prepared.operands.at(chunk.head, chunk.number),
                 key_tiles() * sizeof(KeyTiles<L, T>));
    sweep.in.template prefetch<1>(chunk.rows, chunk.head, value_tile());
  }

  /// Calls f(i, rows) for each chunk of a round.
  template <class Function>
  CW_DEVICE void for_each_chunk(int first, const Function& f) const {
#pragma unroll 1
    for (int i = 0; i < smaller(kGroups, end - first); ++i) f(i, sweep.rows_at(work, first + i));
  }

  /// Waits for tile p of the keys, and returns its decays. If paged, it loads the tile first.
  CW_DEVICE RunDecays receive_keys(const ChunkAt& chunk, int p) const {
    const Inputs& inputs = sweep.inputs;
    const ChannelActivation activation(inputs.gate_activation, L::kIsDelta, chunk.head, p);
    if constexpr (L::kPaged) {
      producers.late.load([&](auto&& full) {
        wait_for_stores();  // The last output has left.
        load_keys(chunk, p, full);
      });
    } else {
      p == 0 ? producers.early.wait() : producers.late.wait();
    }
    return {gates(p), inputs.keys.g.is_float32(), activation, chunk.rows.count};
  }

  /// Replaces tile p of the keys by the state's operands y*Q, y*A, d*B and d*K, with the readers
  /// times scale(r, t). sync() must wait for the warpgroup, which has then read its gates.
  CW_DEVICE void make_operands(const ChunkAt& chunk, int p, const auto& scale,
                               const auto& sync) const {
    const RunDecays run = receive_keys(chunk, p);
    RunTotals& totals = own_slot().totals;
    const int own = warp_in_group();
    totals.of_run[own].pairs[lane()] = run.total;
    sync();
    if (own == 0) own_slot().of_keys[p].decay.pairs[lane()] = totals.decay_over_chunk();
    RunVectors<L, T>(keys(p), sweep.inputs.rule)
        .store_operands(keys(p), own_slot().of_keys[p].units, run.decays,
                        totals.decay_over([&](int other) { return other < own; }),
                        totals.decay_over([&](int other) { return other > own; }), scale);
  }

  /// Calls f(first tile, those tiles of the state) until it has seen all, with their operands in
  /// the slot. f must wait for its products. If paged, this overwrites the columns.
  CW_DEVICE void for_each_page(const ChunkAt& chunk, const auto& scale, const auto& f) {
    if constexpr (L::kPaged) {
#pragma unroll 1
      for (int p = 0; p < key_tiles(); ++p) {
        make_operands(chunk, p, scale, [] { sync_group(); });
        fence_async();
        sync_group();  // The operands are complete.
        Page page{S[p]};
        f(p, page);
        S[p] = page[0];
      }
    } else {
      f(0, S);
    }
  }

  /// For the chunk in slot i.
  CW_DEVICE TraceWriter<L> trace(int i, const ChunkAt& chunk) const {
    return {sweep.trace, memory.leaving[L::kFed ? i : index], chunk, value_tile()};
  }

  /// Sets sums[n] to the state, transposed, times the operand of vector `first_vector` + n, and
  /// keeps the state.
  template <int kCount>
  CW_DEVICE void read_state(Accumulator (&sums)[kCount], int i, const ChunkAt& chunk,
                            const auto& scale, int first_vector) {
    Slot<L>& slot = memory.slots[i];
    constexpr bool kStartsFromZero = L::kPaged || kNeedsUnits<T>;
    const float unit = slot.state_unit[index].choose(S);
    if constexpr (kStartsFromZero) unrolled<kCount>([&](int n) { sums[n] = {}; });
    for_each_page(chunk, scale, [&](int first, Page& page) {
      Operand<T> rounded[L::kTilesAtOnce];
      unrolled<L::kTilesAtOnce>([&](int p) { rounded[p] = narrow<T>(per(unit) * page[p]); });
      unrolled<L::kTilesAtOnce>([&](int p) {
        unrolled<kCount>([&](int n) {
          const int vector = first_vector + n;
          add_in_units<T>(sums[n], unit * slot.of_keys[first + p].units[vector], [&] {
            multiply(sums[n], rounded[p], transposed(slot.operands[p][vector]),
                     /*add=*/kStartsFromZero || p > 0);
          });
        });
      });
      trace(i, chunk).keep_state(first_key_tile() + first, rounded,
                                 smaller(L::kTilesAtOnce, key_tiles() - first), unit);
      wait_for(sums);
    });
  }

  CW_DEVICE void decay(Page& page, const Slot<L>& slot, int first) {
    unrolled<L::kTilesAtOnce>([&](int p) { page[p] = page[p] * slot.of_keys[first + p].decay; });
    if constexpr (!L::kSolves) {
      segment_decay *= slot.of_keys[warp_in_group() / 2].decay[thread_index() % kTile];
    }
  }

  /// Adds `left`, which is in these units, times a vector's operand.
  CW_DEVICE static void add_to_state(Page& page, Slot<L>& slot, int first, const Operand<T>& left,
                                     Pair units, int vector) {
    unrolled<L::kTilesAtOnce>([&](int p) {
      add_in_units<T>(page[p], slot.of_keys[first + p].units[vector] * units,
                      [&] { multiply_add(page[p], left, slot.operands[p][vector]); });
    });
  }

  /// sum += left right, for a product in that unit.
  CW_DEVICE static void add_product(Accumulator& sum, const Operand<T>& left, const auto& right,
                                    float unit) {
    add_in_units<T>(sum, unit, [&] { multiply_add(sum, left, right); });
  }

  /// The output of the chunk in slot i overwrites its columns, and leaves from there.
  CW_DEVICE void write_output(int i, const ChunkAt& chunk, const Accumulator& out) const {
    if (!sweep.writes_out) return;
    store(transposed(columns(i)), narrow<T>(out));
    if constexpr (L::kFed) return;
    fence_async();
    sync_group();  // The tile is complete.
    if (is_storer()) store_output(i, chunk);
  }

  CW_DEVICE void store_output(int i, const ChunkAt& chunk) const {
    sweep.out.store(alone(columns(i)), chunk.rows, (chunk.head << has_key_slices()) + key_slice(),
                    value_tile());
  }

  CW_DEVICE Image* kept_factors(const ChunkAt& chunk) const {
    return sweep.factors.tiles.at(chunk.head, chunk.number) + key_slice() * FactorTiles<L>::kCount;
  }

  CW_DEVICE FactorScales* kept_scales(const ChunkAt& chunk) const {
    return sweep.factors.scales.at(chunk.head, chunk.number) + key_slice();
  }
};

/// Takes a worker from its first state to its last. skeleton.rounds(worker, begin) must take it
/// through the steps from there to worker.end.
template <class Worker>
CW_DEVICE void sweep_between_stops(Worker& worker, const auto& skeleton) {
  const ChannelSweep& sweep = worker.sweep;
  if constexpr (Worker::kHasStops) {
    Stops stops(sweep, worker.work);
    worker.start(sweep.first_stored(worker.work));
    int begin = 0;
    do {
      worker.end = stops.step();
      skeleton.rounds(worker, begin);
      worker.write_state(stops.state());
      begin = worker.end;
    } while (stops.next());
  } else {
    worker.start(sweep.first_state(worker.work));
    skeleton.rounds(worker, 0);
    worker.write_state(sweep.last_state(worker.work));
  }
}

}  // namespace chunkwise::kernels::channels::CW_RUNG
