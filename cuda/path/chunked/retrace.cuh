// A backward walk, for queries or keys.
//
// Their gradient must travel from the far end of the route home, and meets each leg with the
// vectors as they were there. A matrix may be singular, so those cannot be found by going back.
// The walker goes out first, and leaves each version on a stack.
#pragma once

#include "cuda/path/chunked/walk.cuh"

namespace chunkwise::kernels::path::CW_RUNG {

/// A thread reads only what it has written itself.
template <int kWidth>
class Stack {
 public:
  CW_DEVICE Stack(const Depot& depot, int walker)
      : own_(depot.stacks.at(kWalkers * block_index() + walker, 0) + thread_index() % kGroup) {}

  CW_DEVICE void put(int leg, const Held (&x)[kWidth]) const {
    unrolled<4 * kWidth>([&](int j) {
      const std::uint32_t* const pairs = x[j / 4].pair + 4 * (j % 4);
      at(leg, j) = {{pairs[0], pairs[1], pairs[2], pairs[3]}};
    });
  }

  CW_DEVICE void get(int leg, Held (&x)[kWidth]) const {
    unrolled<4 * kWidth>([&](int j) {
      const Piece piece = at(leg, j);
      unrolled<4>([&](int i) { x[j / 4].pair[4 * (j % 4) + i] = piece.pair[i]; });
    });
  }

 private:
  CW_DEVICE Piece& at(int leg, int j) const {
    return own_[std::int64_t{leg} * kWidth * kTilePieces + j * kGroup];
  }

  Piece* own_;
};

/// The registers are taken up by gradients, so a walker keeps its values here.
template <int kWidth>
struct Baggage {
  Tile values[kWidth];
  Tile scratch;
};

/// The gradient of a walker's rows. It is a sum of products whose left factors, the gradients of
/// logits, may have any size. So each row has a unit, which grows when a term would not fit.
template <int kWidth>
struct RowGradients {
  Accumulator sums[kWidth]{};
  Pair units{kSmallestUnit, kSmallestUnit};

  /// Starts sums += terms vectors.
  CW_DEVICE void start_adding(const Accumulator& terms, const Tile (&vectors)[kWidth]) {
    constexpr float kLargestTerm = 0x1p15f;
    const Pair peaks = own_max_abs(terms);
    if (any_lane(peaks.first > kLargestTerm * units.first ||
                 peaks.second > kLargestTerm * units.second)) {
      constexpr float kNewPeak = 16;  // Room for larger terms, and digits for smaller ones.
      const Pair grown = max_of(units, unit_of(1 / kNewPeak * row_max_abs(peaks)));
      rescale(units * per(grown));
      units = grown;
    }
    multiply_add(sums, narrow<fp16>(per(units) * terms), vectors);
  }

  /// Takes the gradient back across a matrix, and returns what it was beyond it. (P13)
  template <Way kWay>
  CW_DEVICE ScaledRows<kWidth> cross(const Tile (*M)[kWidth]) {
    auto beyond = ScaledRows<kWidth>::of(sums);
    times_matrix<kWay>(sums, beyond.rows, M);
    rescale(beyond.units);
    beyond.units = beyond.units * units;
    return beyond;
  }

  /// The whole gradient, in units that also suit numbers up to `least_peaks`.
  CW_DEVICE ScaledRows<kWidth> finish(Pair least_peaks = {}) {
    rescale(units);
    return ScaledRows<kWidth>::of(sums, least_peaks);
  }

  CW_DEVICE void rescale(Pair factors) {
    unrolled<kWidth>([&](int c) { sums[c] = factors * sums[c]; });
  }
};

/// Where one key has all of a query's attention, the gradient of its logit is zero. But do'v less
/// do'o is only nearly so, and a large token would magnify the rest without limit.
CW_DEVICE Accumulator zero_where_certain(const Accumulator& dS, const Accumulator& P) {
  return make_tile([&](int i) { return P.x[i] == 1 ? 0.0f : dS.x[i]; });
}

/// Takes a walker's own tile from the pipe.
template <class T, int kWidth, class Reader>
CW_DEVICE void set_out(Held (&x)[kWidth], Baggage<kWidth>& own, Reader& reader) {
  const int item = reader.take_own();
  Operand<T> values[kWidth];
  load_rows(x, reader.vectors(item));
  load_rows(values, reader.values(item));
  reader.release_after_loads(item);
  sync_group();  // The last task has finished with the baggage.
  store_rows(as<T>(own.values), values);
  publish();
}

/// Walks `walker.x` out and back. On the way back it calls
///
///     walker.arrive()                   when x is right for the next leg,
///     walker.crossed(leg, d_arrived)    with the gradient that x had beyond that leg's matrix,
///     walker.meet(item, tile, i)        for each tile and head of the leg, to add to `walker.dx`.
template <Way kWay, int kWidth, class Reader, class Walker>
CW_DEVICE void retrace(const Walk<kWay, kWidth>& walk, const Route<kWay>& route, Reader& reader,
                       Walker& walker) {
  constexpr Way kHome = kWay == Way::left ? Way::right : Way::left;
  const Stack<kWidth> stack(walk.depot, reader.walker());
  const int first = Route<kWay>::first_leg(reader.walker());
  const int last = route.legs() - 1;
  const int first_matrix = first > 0 && last > 0 ? 1 : 0;  // Whether there is one to skip.

  reader.skip(first_matrix);
  for (int l = first; l < last; ++l) {
    stack.put(l, walker.x);
    const int item = reader.take();
    carry<kWay>(walker.x, reader.matrix(item));
    reader.release(item);
  }
  walker.arrive();

  for (int l = last; l >= first; --l) {
    if (l < last) {  // Horner's rule. (P13)
      stack.get(l, walker.x);
      const int item = reader.take();
      auto d_arrived = walker.dx.template cross<kHome>(reader.matrix(item));
      reader.release(item);
      walker.arrive();
      walker.crossed(l, d_arrived);
    }
    const Leg leg = route.leg(l);
    for (int tile = leg.first; tile < leg.first + leg.tiles; ++tile) {
      for (int i = 0; i < walk.other_heads(); ++i) {
        const int item = reader.take();
        walker.meet(item, tile, i);
        reader.release(item);
      }
    }
  }
  if (first > 0) reader.skip(first_matrix + walk.other_heads());
}

}  // namespace chunkwise::kernels::path::CW_RUNG
