// The measured costs of the sweeps, and what follows from them: whether the chunks are prepared
// first, and how each sweep may cut the sequences.
#pragma once

#include <algorithm>

#include "cuda/channels/chunked/arguments.cuh"
#include "cuda/sweep/driver.cuh"

namespace chunkwise::kernels::channels::CW_RUNG {

/// What the host needs to know of a call's Layout.
struct Sizes {
  BlockShape block;
  int factor_tiles;
  bool solves, is_paged;
  int key_tiles, value_tiles;

  explicit Sizes(const Call& call)
      : key_tiles(static_cast<int>(divide_up(call.shape.K, kTile))),
        value_tiles(static_cast<int>(divide_up(call.shape.V, kTile))) {
    with_layout(call.rule, call.q.dtype, call.shape.K, [&]<class L>() {
      block = L::kBlock;
      factor_tiles = FactorTiles<L>::kCount;
      solves = L::kSolves;
      is_paged = L::kPaged;
    });
  }

  /// The blocks that divide a state's rows. Each writes a part of o and dv.
  int key_slices() const { return block.key_slices(kTile * key_tiles); }
};

/// Microseconds for each chunk of a block alone on an H100, in the forward or the reverse sweep.
inline float latency_of(Rule rule, const Sizes& sizes, bool backward) {
  struct Measured {
    float forward, reverse;
  };
  constexpr Measured kGla{4.7f, 3.8f};
  constexpr Measured kSolving{7.7f, 4.8f};
  constexpr Measured kEachPage{17, 12};
  const auto own = [&](Measured both) { return backward ? both.reverse : both.forward; };
  if (sizes.is_paged) return own(kEachPage) * static_cast<float>(sizes.key_tiles);
  return own(rule == Rule::gla ? kGla : kSolving);
}

inline Strategy strategy_of(const Call& call, BlockShape block, ChunkCost sweep,
                            int blocks_per_sm) {
  Costs costs = forward_costs(sweep, Sizes(call).solves ? sweep + sweep : sweep);
  costs.link = kMatrixLink;
  return strategy_for(call, {.blocks = call.shape.HV * block.slices(call.shape.K, call.shape.V),
                             .costs = costs,
                             .blocks_per_sm = blocks_per_sm});
}

/// How a sweep runs.
struct Choice {
  BlockShape block;
  Strategy strategy;
  bool is_prepared = false;
};

inline Choice in_rounds(const Call& call, bool backward) {
  const Sizes sizes(call);
  const int tiles_moved = 4 * std::min(sizes.key_tiles, sizes.block.key_tiles) + 4;
  const ChunkCost sweep = chunk_cost(latency_of(call.rule, sizes, backward), tiles_moved);
  return {sizes.block, strategy_of(call, sizes.block, sweep, 2 / sizes.block.value_tiles)};
}

inline Choice on_prepared_chunks(const Call& call, bool keeps_trace) {
  constexpr BlockShape kBlock = PreparedLayout<bf16>::kBlock;
  const ChunkCost sweep = keeps_trace ? chunk_cost(1.9f, 10) : chunk_cost(1.6f, 7);
  return {kBlock, strategy_of(call, kBlock, sweep, /*blocks_per_sm=*/1), /*is_prepared=*/true};
}

/// A sweep in rounds prepares on only as many SMs as it has blocks, and a split has it do so three
/// times. Preparing every chunk first takes all SMs, but the results go through global memory.
inline bool prepares_first(const Call& call) {
  constexpr float kEachChunk = kHopper ? 6.3f : 7.5f;  // Microseconds of an SM.
  constexpr float kLastWave = 1.5f;       // In chunks: half of the three that an SM takes at once.
  constexpr float kMostChunks = 1 << 15;  // Of all heads. They take 2 GiB.
  const Sizes sizes(call);
  // The two ways round differently, so the size of the batch must not always choose.
  if (!call.options.split_sequences || sizes.is_paged) return false;
  if (call.rule != Rule::kda && call.rule != Rule::gdn2) return false;
  const auto chunks = static_cast<float>(call.sequences.chunk_numbers() * call.shape.HV);
  const Strategy rounds = in_rounds(call, /*backward=*/false).strategy;
  // On a GPU that is nearly full anyway, the gain would not be worth the memory.
  const bool is_full = 4 * call.shape.N * rounds.blocks_per_lane > 3 * call.resident_blocks();
  if (is_full || chunks > kMostChunks) return false;
  const float preparing = kEachChunk * (chunks / static_cast<float>(call.gpu.sms) + kLastWave);
  return preparing + call.gpu.launch_time +
             on_prepared_chunks(call, /*keeps_trace=*/false).strategy.time <
         rounds.time;
}

/// For the reverse sweep of a call whose forward sweep has made this choice.
inline Choice choose_reverse(const Call& call, const Choice& forward) {
  return forward.is_prepared ? forward : in_rounds(call, /*backward=*/true);
}

inline Choice choose_forward(const Call& call, bool keeps_trace) {
  return prepares_first(call) ? on_prepared_chunks(call, keeps_trace)
                              : in_rounds(call, /*backward=*/false);
}

}  // namespace chunkwise::kernels::channels::CW_RUNG
