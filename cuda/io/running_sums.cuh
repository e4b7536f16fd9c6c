// Prefix sums of one number for each token, along each sequence and head, in float64 or a type of
// the caller's.
#pragma once

#include <cstdint>
#include <utility>

#include "cuda/io/rows.cuh"
#include "cuda/schedule/sequences.cuh"

namespace chunkwise::kernels {

/// A token and a head, and where in which sequence they lie.
struct Position : Row {
  std::int64_t sequence, index;
};

/// A block takes a sequence and a head, and each thread a run of its tokens.
template <class Terms>
struct RunningSums {
  using Sum = decltype(std::declval<Terms>().get(Position{}));
  static constexpr bool kWantsTotal = requires { &Terms::set_given_total; };

  static constexpr int kThreads = 256;
  static constexpr int kBlocksPerSm = 4;
  struct Shared {
    Sum of_run[kThreads];
  };

  Terms terms;
  Sequences sequences;
  std::int64_t heads;

  CW_DEVICE void run(Shared& shared) const {
    const std::int64_t sequence = block_index() / heads;
    const Span span = sequences.at(sequence);
    const auto position = [&](std::int64_t step) {
      const std::int64_t index = Terms::kBackwards ? span.tokens - 1 - step : step;
      return Position{{span.batch, span.first + index, block_index() % heads}, sequence, index};
    };
    const std::int64_t length = (span.tokens + kThreads - 1) / kThreads;
    const std::int64_t begin = length * thread_index();
    const std::int64_t end = smaller(begin + length, span.tokens);

    Sum sum{};
    for (std::int64_t step = begin; step < end; ++step) sum += terms.get(position(step));
    shared.of_run[thread_index()] = sum;
    sync_block();
    if (begin >= end) return;
    sum = {};
    for (int run = 0; run < thread_index(); ++run) sum += shared.of_run[run];
    Sum total = sum;
    if constexpr (kWantsTotal) {
      for (int run = thread_index(); run < kThreads; ++run) total += shared.of_run[run];
    }
    for (std::int64_t step = begin; step < end; ++step) {
      const Sum before = sum;
      sum += terms.get(position(step));
      if constexpr (kWantsTotal) {
        terms.set_given_total(position(step), sum, total);
      } else {
        terms.set(position(step), before, sum);
      }
    }
  }
};

/// `terms.get(position)` gives a term, and `terms.set(position, without, with)` takes the sum so
/// far without that term and with it. If Terms::kBackwards, the sums start at the sequence's end.
/// In place of set(), `terms` may have set_given_total(position, with, the sum of all terms).
template <class Terms>
void find_running_sums(const Terms& terms, const Sequences& sequences, std::int64_t heads,
                       void* stream) {
  launch(RunningSums<Terms>{terms, sequences, heads}, sequences.count * heads, stream);
}

}  // namespace chunkwise::kernels
