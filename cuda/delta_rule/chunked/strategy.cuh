// The delta rule's measured costs, and what follows from them: the width of the forward kernel's
// blocks, and how each sweep may cut the sequences.
#pragma once

#include "cuda/delta_rule/call.cuh"
#include "cuda/sweep/affine.cuh"
#include "cuda/sweep/driver.cuh"

namespace chunkwise::kernels::delta_rule::CW_RUNG {

inline constexpr Latency kForward{1.8f, 3.2f, 3.4f};
inline constexpr Latency kStatesOnly{1.6f, 2.6f, 2.8f};
inline constexpr Latency kBackward{5.6f, 8.2f, 11.8f};
inline constexpr Latency kBackwardSummary{2.4f, 3.3f, 5.0f};

/// On Hopper, a block with 128 rows may hold one tile of columns in place of two. It then has a
/// second solver, and is faster, but a head takes two SMs.
inline constexpr BlockShape kNarrow{2, 1};
inline constexpr float kNarrowForward = 2.2f;

/// The blocks of each head, at the full width.
inline int slices_of(const Call& call) {
  return block_shape(call.shape.K).value_slices(call.shape.V);
}

struct SweepCosts {
  BlockShape block;
  int inputs = block.key_tiles + block.value_tiles;  ///< The tiles of k and v.
  int checkpoint = 2 + block.key_tiles * block.value_tiles;

  ChunkCost forward(bool keeps_states) const {
    return chunk_cost(kForward.at(block.key_tiles), 2 * inputs + (keeps_states ? checkpoint : 0));
  }
  ChunkCost states() const {
    return chunk_cost(kStatesOnly.at(block.key_tiles), inputs + checkpoint);
  }
  ChunkCost summary() const { return chunk_cost(2 * kStatesOnly.at(block.key_tiles), inputs); }
  ChunkCost backward() const {
    return chunk_cost(kBackward.at(block.key_tiles), 3 * inputs + checkpoint);
  }
  ChunkCost backward_summary() const {
    return chunk_cost(kBackwardSummary.at(block.key_tiles), 2 * inputs);
  }
};

/// The forward kernel's pieces overlap on Hopper.
inline constexpr float kForwardPiece = kHopper ? 1.2f : kStart;

/// The blocks that a forward sweep would have for each segment, if they were narrow. 0 if they
/// cannot be, or if that would gain nothing.
inline std::int64_t narrow_blocks(const Call& call) {
  const bool is_fp16 = call.q.dtype == DType::float16;
  const std::int64_t blocks = call.shape.HV * kNarrow.value_slices(call.shape.V);
  const std::int64_t wide_blocks = call.shape.HV * slices_of(call);
  if (block_shape(call.shape.K).value_tiles == 1) return 0;
  // The two widths round differently, so the batch's size must then not choose.
  if (!call.options.split_sequences) return 0;
  // The backward sweep reads both tiles of a checkpoint, and with one unit.
  if (call.keeps_states() && (is_fp16 || blocks != 2 * wide_blocks)) return 0;
  return blocks == wide_blocks || call.shape.N * blocks <= call.resident_blocks() ? blocks : 0;
}

struct Choice {
  BlockShape block;  ///< Of the forward kernel.
  Strategy strategy;
};

/// For the sweep that writes the checkpoints and the one that reads them. Both get the same split.
inline Choice choose_for_both_passes(const Call& call, bool backward) {
  const SweepCosts of{block_shape(call.shape.K)};
  const ChunkCost forwards = call.keeps_states() ? of.forward(/*keeps_states=*/true) : of.states();
  const Proportions ends{end_beside(of.summary(), forwards, /*is_shared=*/true),
                         end_beside(of.backward_summary(), of.backward(), /*is_shared=*/true)};
  Demand demand{.blocks = call.shape.HV * slices_of(call),
                .costs = {forwards + of.backward(), of.summary() + of.backward_summary(), ends,
                          kForwardPiece + kStart, kMatrixLink, /*sweeps=*/2},
                .blocks_per_sm = backward && of.block.key_tiles == 1 ? 2 : 1};
  const Choice wide{of.block, strategy_for(call, demand)};
  if (!call.keeps_states() || narrow_blocks(call) == 0) return wide;
  // Narrow blocks would rule a split out, and one of several packed sequences may need it.
  if (call.sequences.offsets && call.shape.N > 1 && wide.strategy.may_split()) return wide;

  demand.costs.sweep = chunk_cost(kNarrowForward, of.inputs) + of.backward();
  demand.may_split = false;
  const Choice narrow{kNarrow, strategy_for(call, demand)};
  return narrow.strategy.time < wide.strategy.time ? narrow : wide;
}

inline Choice choose_for_forward(const Call& call) {
  if (call.keeps_states()) return choose_for_both_passes(call, /*backward=*/false);
  const auto choice = [&](BlockShape block, std::int64_t blocks, ChunkCost sweep,
                          ChunkCost summary) {
    Costs costs = forward_costs(sweep, summary);
    costs.piece = kForwardPiece;
    costs.link = kMatrixLink;
    return Choice{block, strategy_for(call, {blocks, costs})};
  };
  const SweepCosts of{block_shape(call.shape.K)};
  const Choice wide = choice(of.block, call.shape.HV * slices_of(call),
                             of.forward(/*keeps_states=*/false), of.summary());
  if (narrow_blocks(call) == 0) return wide;

  // A narrow lane has twice the blocks, so it finds Psi and Phi side by side.
  const std::int64_t blocks = narrow_blocks(call);
  const float turns = blocks > wide.strategy.blocks_per_lane ? 1 : 2;
  const Choice narrow = choice(kNarrow, blocks, chunk_cost(kNarrowForward, of.inputs),
                               chunk_cost(turns * kStatesOnly.of_128, of.inputs));
  return narrow.strategy.time < wide.strategy.time ? narrow : wide;
}

}  // namespace chunkwise::kernels::delta_rule::CW_RUNG
