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
///
/// dx is kBoost times the gradient.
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
      Held d_arrived[kWidth];
      stack.get(l, walker.x);
      narrow_rows(d_arrived, walker.dx, 1 / kBoost);
      const int item = reader.take();
      times_matrix<kHome>(walker.dx, d_arrived, reader.matrix(item));
      reader.release(item);
      unrolled<kWidth>([&](int c) { walker.dx[c] = kBoost * walker.dx[c]; });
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
