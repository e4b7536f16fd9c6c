// The mainloop of both backward attention kernels. A consumer's rows are queries or keys.
//
// The rows' gradient is accumulated from the last step of the route to the first, and each step
// needs the rows as they were there. A matrix may be singular, so those cannot be recovered by
// inverting it. A consumer therefore first moves its rows to the route's end, and pushes each
// version on a stack.
#pragma once

#include "cuda/path/chunked/attention.cuh"

namespace chunkwise::kernels::path::CW_RUNG {

/// A consumer's stack, in global memory. A thread reads only what it wrote, so it needs no barrier.
template <int kWidth>
class Stack {
 public:
  CW_DEVICE Stack(const Workspace& workspace, int consumer)
      : own_(workspace.stacks.at(kConsumers * block_index() + consumer, 0) +
             thread_index() % kGroup) {}

  CW_DEVICE void put(int step, const HalfOperand (&x)[kWidth]) const {
    unrolled<4 * kWidth>([&](int j) {
      const std::uint32_t* const pairs = x[j / 4].pair + 4 * (j % 4);
      at(step, j) = {{pairs[0], pairs[1], pairs[2], pairs[3]}};
    });
  }

  CW_DEVICE void get(int step, HalfOperand (&x)[kWidth]) const {
    unrolled<4 * kWidth>([&](int j) {
      const Piece piece = at(step, j);
      unrolled<4>([&](int i) { x[j / 4].pair[4 * (j % 4) + i] = piece.pair[i]; });
    });
  }

 private:
  CW_DEVICE Piece& at(int step, int j) const {
    return own_[std::int64_t{step} * kWidth * kTilePieces + j * kGroup];
  }

  Piece* own_;
};

/// A consumer's own shared storage. Gradients fill its registers, so its v or do stays here.
template <int kWidth>
struct ConsumerStorage {
  Tile values[kWidth];
  Tile scratch;
};

/// The gradient of a consumer's rows. It is a sum of products whose left factors, the gradients of
/// logits, may have any size. So each row has a unit, which grows when a term would not fit.
template <int kWidth>
struct RowGradients {
  Accumulator sums[kWidth]{};
  Pair units{kSmallestUnit, kSmallestUnit};

  /// The left factor of a product that adds to the sums, in their units.
  CW_DEVICE HalfOperand round(const Accumulator& terms) {
    constexpr float kLargestTerm = 0x1p15f;
    const Pair max_abs = own_max_abs(terms);
    if (any_lane(max_abs.first > kLargestTerm * units.first ||
                 max_abs.second > kLargestTerm * units.second)) {
      constexpr float kNewMaxAbs = 16;  // Room for larger terms, and digits for smaller ones.
      const Pair grown = max_of(units, unit_of(1 / kNewMaxAbs * row_max_abs(max_abs)));
      rescale(units * per(grown));
      units = grown;
    }
    return narrow<fp16>(per(units) * terms);
  }

  /// Takes the gradient back across a matrix, and returns its value before that. (P13)
  template <Direction kDirection>
  CW_DEVICE ScaledRows<kWidth> cross(const Tile (*M)[kWidth]) {
    auto beyond = ScaledRows<kWidth>::of(sums);
    times_matrix<kDirection>(sums, beyond.rows, M);
    rescale(beyond.units);
    beyond.units = beyond.units * units;
    return beyond;
  }

  /// The whole gradient, in units that also suit magnitudes up to `least_max_abs`.
  CW_DEVICE ScaledRows<kWidth> finish(Pair least_max_abs = {}) {
    rescale(units);
    return ScaledRows<kWidth>::of(sums, least_max_abs);
  }

  CW_DEVICE void rescale(Pair factors) {
    unrolled<kWidth>([&](int c) { sums[c] = factors * sums[c]; });
  }
};

/// Where one key has all of a query's attention, the gradient of its logit is zero. But do'v - do'o
/// is only nearly zero, and a large token would magnify the remainder without limit.
CW_DEVICE Accumulator zero_where_certain(const Accumulator& dS, const Accumulator& P) {
  return make_tile([&](int i) { return P.x[i] == 1 ? 0.0f : dS.x[i]; });
}

/// A tile that a consumer attends to.
struct OtherTile {
  int item;  ///< In the pipeline.
  int tile;  ///< In its sequence.
  int head;  ///< Among the query heads of a key head.
  Meeting meeting;
};

/// Loads a consumer's own rows into x, and their v or do into its shared storage.
template <class T, int kWidth, class Consumer>
CW_DEVICE void load_own_tile(HalfOperand (&x)[kWidth], ConsumerStorage<kWidth>& own,
                             Consumer& consumer) {
  const int item = consumer.wait_own();
  Operand<T> values[kWidth];
  load_rows(x, consumer.vectors(item));
  load_rows(values, consumer.values(item));
  consumer.release_after_loads(item);
  sync_group();  // No warp still reads the values of the last piece of work.
  store_rows(as<T>(own.values), values);
  publish();
}

/// Adds the next item's terms to `rows.dx`.
template <class T, int kWidth, class Consumer, class Rows>
CW_DEVICE void add_next_item(int tile, int head, Consumer& consumer, Rows& rows) {
  const int item = consumer.wait_next();
  Accumulator S;
  Accumulator dP;
  rows.start_logits(S, item);
  multiply_rows(dP, as<T>(rows.own.values), consumer.values(item));
  const OtherTile other{item, tile, head, rows.meet(item, head)};
  wait_for<kWidth>(S);
  const Accumulator P = rows.weights(S, other);
  wait_for(dP);
  multiply_add(rows.dx.sums, rows.d_logits(P, dP, other), consumer.vectors(item));
  wait_for(rows.dx.sums);
  consumer.release(item);
}

/// Moves `rows.x` to the end of the route, and then goes through the steps in reverse. It calls
///
///     rows.start_step()                   when x is right for the next step,
///     rows.on_crossing(step, d_arrived)   with the gradient of x after that step's matrix,
///
/// and then add_next_item() for each tile and head of the step.
template <class T, Direction kDirection, int kWidth, class Consumer, class Rows>
CW_DEVICE void backward_mainloop(const AttentionKernel<kDirection, kWidth>& kernel,
                                 const Route<kDirection>& route, Consumer& consumer, Rows& rows) {
  constexpr Direction kReverse = kDirection == Direction::left ? Direction::right : Direction::left;
  const Stack<kWidth> stack(kernel.workspace, consumer.index());
  const int first = Route<kDirection>::first_step(consumer.index());
  const int last = route.steps() - 1;
  const int first_matrix = first > 0 && last > 0 ? 1 : 0;  // Whether there is one to skip.

  consumer.skip(first_matrix);
  for (int s = first; s < last; ++s) {
    stack.put(s, rows.x);
    const int item = consumer.wait_next();
    carry<kDirection>(rows.x, consumer.matrix(item));
    consumer.release(item);
  }
  rows.start_step();

  for (int s = last; s >= first; --s) {
    if (s < last) {  // Horner's rule. (P13)
      stack.get(s, rows.x);
      const int item = consumer.wait_next();
      auto d_arrived = rows.dx.template cross<kReverse>(consumer.matrix(item));
      consumer.release(item);
      rows.start_step();
      rows.on_crossing(s, d_arrived);
    }
    const RouteStep step = route.step(s);
    for (int tile = step.first; tile < step.first + step.tiles; ++tile) {
      for (int i = 0; i < kernel.other_heads(); ++i)
        add_next_item<T, kWidth>(tile, i, consumer, rows);
    }
  }
  if (first > 0) consumer.skip(first_matrix + kernel.other_heads());
}

}  // namespace chunkwise::kernels::path::CW_RUNG
