// The forward sweep. Unless its chunks have been prepared for it, nothing between its inputs and
// its results goes through global memory. The labels are those of docs/channel-decays.md. In
// float16 each operand also has units, which tile/range.cuh explains; in bfloat16 they are all 1.
#include "cuda/channels/chunked/factors.cuh"
#include "cuda/channels/chunked/rounds.cuh"

namespace chunkwise::kernels::channels::CW_RUNG {
namespace {

template <class L>
struct Forward : Group<L> {
  using T = L::T;
  using Base = Group<L>;
  using Base::index, Base::memory, Base::producers, Base::sweep, Base::work;
  using Factors = FactorTiles<L>;
  using typename Base::Page;

  BetaInFlight beta{};  ///< Of this warpgroup's next chunk.

  CW_DEVICE bool has_write_gate() const { return L::kIsDelta && sweep.inputs.rule == Rule::gdn2; }

  static constexpr bool kHasStops = true;

  CW_DEVICE void load_first(int step) {
    fetch_beta(step);
    load_early(step);
  }

  CW_DEVICE void load_early(int step) {
    if constexpr (L::kPaged) return;
    producers.early.start([&](auto&& full) { this->load_keys(sweep.chunk(work, step), 0, full); });
  }

  /// The last warpgroup's slot is free only as the round ends, so it would wait for DRAM.
  CW_DEVICE void prefetch_early(int step) const {
    if (L::kPaged || index + 1 < L::kGroups || step >= this->end || !is_prefetcher()) return;
    this->keys(0).prefetch(sweep.inputs, sweep.chunk(work, step), this->first_key_tile());
  }

  CW_DEVICE void fetch_beta(int step) {
    beta = {};
    if (!L::kIsDelta || step >= this->end) return;
    beta = BetaInFlight::from(sweep.inputs, sweep.rows_at(work, step), work.head);
  }

  CW_DEVICE void prepare(int first) {
    const int step = first + index;
    const int tiles = step < this->end ? this->key_tiles() : 0;
    const ChunkAt chunk = sweep.chunk(work, step);
    const bool columns_come_last = L::kPaged || tiles > 1;
    Slot<L>& slot = this->own_slot();

    if constexpr (!L::kPaged) {
      producers.late.start([&](auto&& full) {
        wait_for_stores();  // The last round's output has left.
        columns_come_last ? this->load_keys(chunk, 1, full) : load_columns(first, full);
      });
      if (is_prefetcher()) prefetch_columns(first);
    }
    if (tiles > 0) {
      Levels<L, T> levels(sweep.inputs, {slot.scratch.writers, slot.totals, slot.run_decays});
      if constexpr (L::kIsDelta) beta.store(slot.beta, sweep.inputs, chunk.rows);
#pragma unroll 1
      for (int p = 0; p < tiles; ++p) {
        levels.add(this->keys(p), slot.of_keys[p].units, this->gates(p),
                   this->receive_keys(chunk, p));
        if (warp_in_group() == 0) {
          slot.of_keys[p].decay.pairs[lane()] = slot.totals.decay_over_chunk();
        }
        sync_group();  // No warp still reads the scratch.
      }
      if (columns_come_last) producers.late.start([&](auto&& full) { load_columns(first, full); });
      FactorWriter<L>{sweep.inputs, slot}.write(levels);
      if (sweep.trace.tiles.data && this->value_tile() < L::kGroups) keep_factors(slot, chunk);
    }
    fetch_beta(step + L::kGroups);
    producers.late.wait();
    prefetch_early(step + L::kGroups);
    if (!has_write_gate()) return;
    this->for_each_chunk(first, [&](int i, const ChunkRows& /*rows*/) { apply_write_gate(i); });
  }

  CW_DEVICE SharedTile<T>& write_gate(int i) const {
    if constexpr (L::kFed) {
      return memory.leaving[i][0];
    } else if constexpr (kHopper) {
      return memory.leaving[index][i];
    } else {
      return this->columns(1);
    }
  }

  CW_DEVICE void load_columns(int first, auto&& full) const {
    this->for_each_chunk(first,
                         [&](int i, const ChunkRows& rows) { load_slots_columns(i, rows, full); });
  }

  CW_DEVICE void load_slots_columns(int i, const ChunkRows& rows, auto&& full) const {
    sweep.in.load(alone(this->columns(i)), rows, work.head, this->value_tile(), full);
    if (!has_write_gate()) return;
    sweep.inputs.w.load(alone(write_gate(i)), rows, work.head, this->value_tile(), full);
  }

  CW_DEVICE void receive_columns(int i) const {
    if (!has_write_gate()) return;
    apply_write_gate(i);
    sync_group();  // The tile is complete.
  }

  /// Brings a round's columns into the L2 cache. Any further ahead, they would evict what is
  /// unread.
  CW_DEVICE void prefetch_columns(int first) const {
    this->for_each_chunk(first, [&](int /*i*/, const ChunkRows& rows) {
      sweep.in.template prefetch<1>(rows, work.head, this->value_tile());
      if (has_write_gate())
        sweep.inputs.w.template prefetch<1>(rows, work.head, this->value_tile());
    });
  }

  /// GDN-2's w * v overwrites v.
  CW_DEVICE void apply_write_gate(int i) const {
    SharedTile<T>& V = this->columns(i);
    store(V, memory.slots[i].x_unit[index].round(widen(load(V)) * widen(load(write_gate(i)))));
  }

  /// On Hopper that is not the storer, which would have to wait for them before it keeps a state.
  CW_DEVICE static bool stores_factors() { return !kHopper || is_prefetcher(); }

  CW_DEVICE void keep_factors(const Slot<L>& slot, const ChunkAt& chunk) const {
    fence_async();
    sync_group();  // They are complete.
    if (!stores_factors()) return;
    put(this->kept_factors(chunk), slot.factors, sizeof slot.factors);
    put(this->kept_scales(chunk), &slot.scales, sizeof slot.scales);
  }

  /// The factors must have left before the next chunk's inputs arrive.
  CW_DEVICE void leave_slot() const {
    if (sweep.trace.tiles.data && stores_factors()) wait_for_stores();
  }

  CW_DEVICE void carry(int i, const ChunkAt& chunk) {
    Slot<L>& slot = memory.slots[i];
    const auto unscaled = [](int /*reader*/, int /*token*/) { return 1.0f; };
    const Operand<T> V = load(transposed(this->columns(i)));
    Accumulator read[L::kReaders];
    this->read_state(read, i, chunk, unscaled, kQ);
    Accumulator& O = read[kQ];
    const auto scale_and_decay = [&] {
      O = O * slot.scales.tokens.query;
      if constexpr (!L::kPaged) this->decay(this->S, slot, 0);
    };

    Operand<T> U[2];  // In two terms, or the corrections of a token that repeats would cancel.
    float U_unit = 1;
    if constexpr (L::kSolves) {
      const Accumulator solved = solve(slot, V, read[kA], scale_and_decay);  // (C6)
      U_unit = slot.solution_unit[index].choose(solved);
      U[0] = narrow<T>(per(U_unit) * solved);
      add_scored(O, U[0], U_unit, slot, Factors::kQB);  // (C7)
      U[1] = narrow_rest<T>(per(U_unit) * solved);
    } else {
      scale_and_decay();
    }
    if constexpr (L::kWritesValues) add_scored(O, V, 1, slot, Factors::kQK);  // (C7)
    wait_for(O);

    const auto write_results = [&] {
      if constexpr (L::kSolves) this->trace(i, chunk).keep_solution(U[0], U_unit);
      this->write_output(i, chunk, O);
    };
    this->for_each_page(chunk, unscaled, [&](int first, Page& page) {  // (C8)
      const auto add = [&](const Operand<T>& values, float unit, int w) {
        Base::add_to_state(page, slot, first, values, {unit, unit}, L::writer(w));
      };
      if constexpr (L::kPaged) this->decay(page, slot, first);
      if constexpr (L::kSolves) unrolled<2>([&](int term) { add(U[term], U_unit, 0); });
      if constexpr (L::kWritesValues) add(V, 1, L::kWriters - 1);
      if constexpr (!L::kPaged) write_results();
      wait_for(page);
    });
    if constexpr (L::kPaged) write_results();
  }

  /// sum += values factor'.
  CW_DEVICE static void add_scored(Accumulator& sum, const Operand<T>& values, float unit,
                                   const Slot<L>& slot, int factor) {
    Base::add_product(sum, values, transposed(slot.factors[factor]), unit * slot.unit(factor));
  }

  /// U = T X. X comes as what a has read of the state, and gains x and what a reads of k v'.
  CW_DEVICE Accumulator solve(const Slot<L>& slot, const Operand<T>& V, Accumulator& X,
                              const auto& meanwhile) const {
    if constexpr (L::kIsDelta) {
      const float unit = has_write_gate() ? slot.x_unit[index].get() : 1;
      X = unit * widen(V) * slot.scales.tokens.value + X * slot.scales.tokens.reader;
    } else {
      add_scored(X, V, 1, slot, Factors::kAK);
      wait_for(X);
    }
    const SharedTile<T>* const inverse = &slot.factors[Factors::kInverse];
    const RowsInUnits<T> first(X);
    const Operand<T> rest = first.rest_of(X);
    Accumulator U;
    multiply(U, first.rounded, transposed(inverse[0]));
    multiply_add(U, first.rounded, transposed(inverse[1]));
    // When a token repeats, DPLR's X grows along the chunk while U does not.
    if constexpr (L::kWritesValues) multiply_add(U, rest, transposed(inverse[0]));
    meanwhile();
    wait_for(U);
    return (slot.unit(Factors::kInverse) * first.units) * U;
  }
};

}  // namespace

void launch_forward(const ChannelSweep& sweep, void* stream) {
  launch_in_rounds<Forward>(sweep, stream);
}

}  // namespace chunkwise::kernels::channels::CW_RUNG
