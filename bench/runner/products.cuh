// Products and nothing else, to find what a card's tensor cores can do.
#pragma once

#include "bench/runner/machine.hpp"
#include "cuda/tile/launch.cuh"
#include "cuda/tile/sums.cuh"

namespace chunkwise::bench {

using namespace tile;

/// Each warpgroup calls Multiplier::multiply() on these, again and again. The factors vary, because
/// a card that multiplies zeros draws less power and so runs faster.
template <class Multiplier>
struct Products {
  static constexpr int kThreads = 2 * kGroup;
  static constexpr int kBlocksPerSm = 1;
  static constexpr int kSums = 4;
  static constexpr int kRounds = 2000;
  using Shared = Multiplier::Shared;

  float* sink;

  CW_DEVICE void run(Shared& shared) const {
    const Operand<bf16> factor = narrow<bf16>(make_tile([](int i) {
      return static_cast<float>((37 * i + 101 * thread_index()) % 251 - 125) / 97;
    }));
    Multiplier::prepare(shared, factor);
    Accumulator sums[kSums];
    unrolled<kSums>([&](int i) { sums[i] = identity(static_cast<float>(i)); });
    for (int round = 0; round < kRounds; ++round) Multiplier::multiply(sums, factor, shared);
    RowSums total;
    unrolled<kSums>([&](int i) { total.add(sums[i]); });
    if (const float sum = total.warp_total(); lane() == 0) *sink = sum;  // So none can be dropped.
  }

  // NOLINTNEXTLINE(readability-non-const-parameter): the kernel writes it.
  static double start(int multiprocessors, float* sink, void* stream) {
    launch(Products{sink}, multiprocessors, stream);
    return 2.0 * kTile * kTile * kTile * kSums * kRounds * kThreads / kGroup * multiprocessors;
  }
};

}  // namespace chunkwise::bench
