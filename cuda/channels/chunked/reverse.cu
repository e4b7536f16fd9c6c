// The reverse sweep carries E, the gradient of the state, from the last chunk to the first. It is
// the forward sweep's mirror image: the writers read E, and the readers write to it. It needs the
// forward sweep's factors, but neither S nor U. The labels are those of docs/channel-decays.md.
#include <utility>

#include "cuda/channels/chunked/rounds.cuh"

namespace chunkwise::kernels::channels::CW_RUNG {
namespace {

template <class L>
struct Reverse : Group<L> {
  using T = L::T;
  using Base = Group<L>;
  using Base::index, Base::memory, Base::producers, Base::sweep, Base::work;
  using Factors = FactorTiles<L>;
  using typename Base::Page;

  /// The queries' operand takes their scale, so that do need not be rounded again.
  CW_DEVICE static auto scale_of_readers(const Slot<L>& slot) {
    return [&slot](int reader, int t) {
      return reader == kQ ? at_token(slot.scales.tokens.query, t) : 1.0f;
    };
  }

  static constexpr bool kHasStops = false;

  CW_DEVICE void load_first(int step) { load_early(step); }

  CW_DEVICE void load_early(int step) const {
    const ChunkAt chunk = sweep.chunk(work, step);
    producers.early.start([&](auto&& full) {
      fetch(this->own_slot().scales, this->kept_scales(chunk), full);
      L::kPaged ? load_factors(chunk, full) : this->load_keys(chunk, 0, full);
    });
  }

  /// The factors and the columns each take the place of a tile of gates, once that has been read.
  CW_DEVICE void prepare(int first) const {
    const int step = first + index;
    const bool has_chunk = step < this->end;
    const int tiles = has_chunk && !L::kPaged ? this->key_tiles() : 0;
    const ChunkAt chunk = sweep.chunk(work, step);

    producers.late.start([&](auto&& full) {
      wait_for_stores();  // The last round's output has left.
      tiles > 1 ? this->load_keys(chunk, 1, full) : load_columns(first, full);
    });
#pragma unroll 1
    for (int p = 0; p < tiles; ++p) {
      if (p > 0) sync_group();  // No warp still reads the totals.
      this->make_operands(chunk, p, scale_of_readers(this->own_slot()), [&] {
        if (p == 0) return producers.early.start([&](auto&& full) { load_factors(chunk, full); });
        producers.late.start([&](auto&& full) { load_columns(first, full); });
      });
    }
    if (has_chunk) producers.early.wait();
    producers.late.wait();
  }

  CW_DEVICE void load_factors(const ChunkAt& chunk, auto&& full) const {
    fetch(this->own_slot().factors, this->kept_factors(chunk), full);
  }

  CW_DEVICE void load_columns(int first, auto&& full) const {
    this->for_each_chunk(first,
                         [&](int i, const ChunkRows& rows) { load_slots_columns(i, rows, full); });
  }

  CW_DEVICE void load_slots_columns(int i, const ChunkRows& rows, auto&& full) const {
    sweep.in.load(alone(this->columns(i)), rows, work.head, this->value_tile(), full);
  }

  CW_DEVICE static void receive_columns(int /*i*/) {}
  CW_DEVICE static void leave_slot() {}

  CW_DEVICE void carry(int i, const ChunkAt& chunk) {
    Slot<L>& slot = memory.slots[i];
    const auto scale = scale_of_readers(slot);
    const Operand<T> dO = load(transposed(this->columns(i)));
    Accumulator read[L::kWriters];
    this->read_state(read, i, chunk, scale, L::writer(0));
    unrolled<L::kWriters>(
        [&](int w) { Base::add_product(read[w], dO, slot.factors[w], slot.unit(w)); });
    if constexpr (!L::kPaged) this->decay(this->S, slot, 0);
    wait_for(read);
    Accumulator& dV = read[L::kWriters - 1];

    Operand<T> rounded_Z;
    float Z_unit = 1;
    Operand<T> written[2];  // Along a, in two terms.
    Pair written_units{1, 1};
    if constexpr (L::kSolves) {
      const Accumulator Z = solve(slot, read[0]);  // (C9)
      Z_unit = slot.solution_unit[index].choose(Z);
      rounded_Z = narrow<T>(per(Z_unit) * Z);
      if constexpr (L::kWritesValues) {
        Base::add_product(dV, rounded_Z, slot.factors[Factors::kAK],
                          Z_unit * slot.unit(Factors::kAK));  // (C10)
      }
      const Accumulator scaled = L::kIsDelta ? Z * slot.scales.tokens.reader : Z;
      const auto first = addend<T>(scaled);
      written[0] = first.rounded;
      written[1] = first.rest_of(scaled);
      written_units = first.units;
      if constexpr (L::kWritesValues) wait_for(dV);
    }

    const std::pair<Operand<T>, Pair> along_q = written_along_q(slot, dO);
    const auto write_results = [&] {
      if constexpr (L::kSolves) this->trace(i, chunk).keep_solution(rounded_Z, Z_unit);
      if constexpr (L::kWritesValues) this->write_output(i, chunk, dV);
    };
    this->for_each_page(chunk, scale, [&](int first, Page& page) {  // (C11)
      const auto add = [&](const Operand<T>& gradients, Pair units, int r) {
        Base::add_to_state(page, slot, first, gradients, units, r);
      };
      if constexpr (L::kPaged) this->decay(page, slot, first);
      add(along_q.first, along_q.second, kQ);
      if constexpr (L::kSolves)
        unrolled<2>([&](int term) { add(written[term], written_units, kA); });
      if constexpr (!L::kPaged) write_results();
      wait_for(page);
    });
    if constexpr (L::kPaged) write_results();
  }

  /// With its units. Prepared operands are the forward sweep's, so they lack the queries' scale.
  CW_DEVICE static std::pair<Operand<T>, Pair> written_along_q(const Slot<L>& slot,
                                                               const Operand<T>& dO) {
    if constexpr (!L::kPrepared) return {dO, {1, 1}};
    const auto scaled = addend<T>(widen(dO) * slot.scales.tokens.query);
    return {scaled.rounded, scaled.units};
  }

  /// Z = T' X. It takes two terms of X, since with a repeated key X is far larger than Z.
  CW_DEVICE static Accumulator solve(const Slot<L>& slot, const Accumulator& X) {
    const SharedTile<T>* const inverse = &slot.factors[Factors::kInverse];
    const RowsInUnits<T> first(X);
    const Operand<T> rest = first.rest_of(X);
    Accumulator Z;
    multiply(Z, first.rounded, inverse[0]);
    multiply_add(Z, first.rounded, inverse[1]);
    multiply_add(Z, rest, inverse[0]);
    wait_for(Z);
    return (slot.unit(Factors::kInverse) * first.units) * Z;
  }
};

}  // namespace

void launch_reverse(const ChannelSweep& sweep, void* stream) {
  launch_in_rounds<Reverse>(sweep, stream);
}

}  // namespace chunkwise::kernels::channels::CW_RUNG
