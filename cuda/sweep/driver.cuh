// Runs an operator's sweeps. schedule/planner.cuh says why one may take five launches:
//
//     plan  -->  summaries     -->  link  -->  main
//                early sweeps
#pragma once

#include <algorithm>
#include <concepts>
#include <cstdint>
#include <string>

#include "cuda/runtime/call.cuh"
#include "cuda/schedule/planner.cuh"
#include "cuda/sweep/costs.cuh"
#include "cuda/sweep/sweep.cuh"

namespace chunkwise::kernels {

/// What the driver needs of an operator. If its sweep has outputs that a summary must not write, it
/// also gives it a drop_outputs().
template <class S>
concept Launchable = std::derived_from<S, CommonSweep> &&
                     requires(const S& sweep, void* stream) { launch_sweep(sweep, stream); };

/// What an operator tells the cost model about its sweeps.
struct Demand {
  std::int64_t blocks;  ///< For one segment of all heads.
  Costs costs;
  int blocks_per_sm = 1;  ///< On the Hopper rung.
  /// Whether a segment may start from the state that a sweep, and not a summary, has ended with.
  bool hands_on = true;
  bool may_split = true;
};

/// Throws if the call has too many pieces of work for one launch.
inline Strategy strategy_for(const CommonCall& call, const Demand& demand) {
  const bool hopper = call.options.rung == cuda::Rung::hopper;
  const bool cuts = call.options.split_sequences;
  check_blocks(call.shape.N * demand.blocks);
  const float lanes = static_cast<float>(call.resident_blocks()) /
                      static_cast<float>(std::max<std::int64_t>(demand.blocks, 1));
  // Only Hopper can start a kernel beside the one before it in a stream.
  CostModel model{demand.costs, lanes, call.gpu.launch_time, hopper && demand.hands_on};
  if (!model.sweeps_early) model.costs.ends = {};
  const float relay_lanes = lanes * static_cast<float>(hopper ? demand.blocks_per_sm : 1);
  return choose_strategy(call.sequences, {model, static_cast<int>(demand.blocks), relay_lanes},
                         {.split = cuts && demand.may_split, .relay = cuts && demand.hands_on});
}

/// prepare(call, arenas), for a pass whose workspace is large. If half of the key heads fill the
/// GPU, the two halves run one after the other, in the same workspace.
template <class Call>
Launches in_halves(const Call& call, Arenas& arenas, std::int64_t blocks_per_key_head,
                   Launches (*prepare)(const Call&, Arenas&)) {
  const std::int64_t half = call.shape.H / 2;
  // Packed sequences that outnumber their chunks may be empty.
  const std::int64_t busy = call.sequences.offsets
                                ? std::min(call.shape.N, divide_up(call.shape.T, kTile))
                                : call.shape.N;
  const std::int64_t blocks = busy * half * blocks_per_key_head;
  if (10 * blocks < 9 * std::int64_t{call.gpu.sms}) return prepare(call, arenas);
  return one_after_another(arenas, [&](int turn, Arenas& shared) {
    const Call part =
        turn == 0 ? call.some_heads(0, half) : call.some_heads(half, call.shape.H - half);
    return prepare(part, shared);
  });
}

/// For Plan::kernel: a block holds `rows` x `columns` of a state.
inline std::string describe_chunked(int rows, int columns, const Strategy& strategy) {
  std::string words =
      "chunked, " + std::to_string(rows) + " x " + std::to_string(columns) + " state per block";
  if (strategy.may_split())
    return words + ", split in up to " + std::to_string(strategy.split_slots);
  return strategy.relay_slots > 0 ? words + ", relayed" : words;
}

inline std::string describe_chunked(BlockShape block, const Strategy& strategy) {
  return describe_chunked(kTile * block.key_tiles, kTile * block.value_tiles, strategy);
}

/// The states between which a sweep runs, one for each sequence and head.
struct Ends {
  States start, finish;
  bool backward = false;    ///< Whether it goes from the last token to the first.
  bool transposed = false;  ///< Whether it sees the driver's states as columns x rows.
};

/// It owns the plan, and the states at the ends of the segments.
class Driver {
 public:
  /// For states of `rows` x `columns`. With `saved`, the links go there, for resume().
  Driver(const CommonCall& call, const Strategy& strategy, Arena& workspace, std::int64_t rows,
         std::int64_t columns, Transition transition, Arena* saved = nullptr)
      : strategy_(strategy),
        list_{.sequences = call.sequences,
              .planned = take_plan(workspace, call.sequences, strategy, call.shape.HV),
              .heads = static_cast<int>(call.shape.HV),
              .heads_per_key = static_cast<int>(call.group()),
              .slices = 1,
              .slots = strategy.slots(),
              .has_early_phase = strategy.model.sweeps_early},
        dtype_(call.q.dtype),
        transition_(transition),
        links_are_kept_(saved != nullptr && strategy.slots() > 0),
        linked_(take_states(links_are_kept_ ? *saved : workspace, list_.slots, call.shape.HV, rows,
                            columns)) {
    if (transition == Transition::found) {
      transitions_ = take_transitions(workspace, strategy.split_slots, call.shape.HV, rows);
    }
  }

  /// The common part of a sweep whose blocks hold a `block` of a `rows` x `columns` state.
  CommonSweep sweep(BlockShape block, std::int64_t rows, std::int64_t columns, const Ends& ends,
                    const Decay& decay = {}) const {
    const Carries carries{ends.start, ends.finish, ends.transposed ? linked_.transposed() : linked_,
                          transitions_};
    CommonSweep common{list_, dtype_, block, carries, transition_, decay, block.key_slices(rows)};
    common.slices = block.slices(rows, columns);
    common.backward = ends.backward;
    common.has_final_states = ends.finish.first.data != nullptr;
    return common;
  }

  /// `summarized` is the sweep whose kernel finds the maps, if that is another.
  template <Launchable Sweep, Launchable Summarized>
  void run(const Sweep& sweep, const Summarized& summarized, void* stream) const {
    find_starts(sweep, summarized, stream);
    launch_sweep(sweep, stream);
  }

  template <Launchable Sweep>
  void run(const Sweep& sweep, void* stream) const {
    run(sweep, sweep, stream);
  }

  /// For a sweep that carries the same state as the last run(), or its transpose. It takes one
  /// launch, since the state at the start of each segment is known.
  template <Launchable Sweep>
  static void run_again(const Sweep& sweep, void* stream) {
    launch_sweep(in_phase(Phase::again, sweep), stream);
  }

  /// The same for two sweeps that read much the same tensors. If they can, they run as twins.
  template <Launchable Sweep>
  static void run_again(const Sweep& first, const Sweep& second, void* stream) {
    if constexpr (requires { launch_sweeps(first, second, stream); }) {
      if (first.block.key_tiles == second.block.key_tiles && first.slices == second.slices &&
          2 * first.size() <= kMaxBlocks) {
        return launch_sweeps(as_twin(first), as_twin(second), stream);
      }
    }
    run_again(first, stream);
    run_again(second, stream);
  }

  /// run() and then run_again(). Only a relay makes the second wait for all of the first. In a
  /// split, the early segments are then written twice, so they must not be added up from parts.
  template <Launchable Sweep>
  void run_both(const Sweep& first, const Sweep& second, void* stream) const {
    if (strategy_.relay_slots > 0 || (strategy_.may_split() && first.key_slices > 1)) {
      run(first, stream);
      return run_again(second, stream);
    }
    find_starts(first, first, stream);
    run_again(first, second, stream);
  }

  /// For a sweep that carries the state of the forward pass: run_again() if that pass has kept its
  /// links, and otherwise run().
  template <Launchable Sweep>
  void resume(const Sweep& sweep, void* stream) const {
    if (!links_are_kept_) return run(sweep, stream);
    plan(sweep, stream);
    run_again(sweep, stream);
  }

  /// All that run_again() needs before it, if the forward pass has kept its links.
  void plan(const CommonSweep& sweep, void* stream) const {
    launch_planner(list_.sequences, strategy_, sweep.backward, list_.planned, stream);
  }

 private:
  /// Plans, and finds the state that each segment of a split starts from.
  void find_starts(const auto& sweep, const auto& summarized, void* stream) const {
    plan(sweep, stream);
    if (!strategy_.may_split()) return;
    launch_sweep(summary_of(summarized), stream);
    if (sweep.has_early_phase) launch_sweep(in_phase(Phase::early, sweep), stream);
    link(summarized, stream);
  }

  template <class Sweep>
  static Sweep as_twin(const Sweep& given) {
    Sweep sweep = in_phase(Phase::again, given);
    sweep.has_twin = true;
    return sweep;
  }

  template <class Sweep>
  static Sweep in_phase(Phase phase, const Sweep& given) {
    Sweep sweep = given;
    sweep.phase = phase;
    return sweep;
  }

  template <class Sweep>
  static Sweep summary_of(const Sweep& whole) {
    Sweep sweep = in_phase(Phase::summaries, whole);
    if (sweep.transition == Transition::found) {
      sweep.phi_slices = sweep.block.value_slices(sweep.carries.transitions.first.K);
      sweep.slices += sweep.phi_slices;
    }
    if constexpr (requires { sweep.drop_outputs(); }) sweep.drop_outputs();
    return sweep;
  }

  void link(const CommonSweep& sweep, void* stream) const {
    const auto most = std::min<std::int64_t>({list_.sequences.count, strategy_.split_slots / 2,
                                              static_cast<int>(strategy_.model.lanes)});
    const Link link{list_.sequences,        list_.planned,  sweep.carries,         list_.heads,
                    static_cast<int>(most), sweep.backward, !list_.has_early_phase};
    if (sweep.transition == Transition::decay) {
      link_decays(link, sweep.decay, strategy_.model.costs.ends, stream);
    } else {
      link_matrices(link, stream);
    }
  }

  Strategy strategy_;
  WorkList list_;
  DType dtype_;
  Transition transition_;
  bool links_are_kept_;
  States linked_;
  States transitions_{};
};

}  // namespace chunkwise::kernels
