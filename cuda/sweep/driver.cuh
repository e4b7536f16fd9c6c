// Runs an operator's sweeps. If the call's sequences are split, a sweep takes three launches:
// summarize, link, and the sweep itself. schedule/split.cuh says why.
#pragma once

#include <concepts>
#include <cstdint>
#include <string>

#include "cuda/runtime/call.cuh"
#include "cuda/sweep/sweep.cuh"

namespace chunkwise::kernels {

/// What the driver needs of an operator. If its sweep has outputs that a summary must not write, it
/// also gives it a drop_outputs().
template <class S>
concept Launchable = std::derived_from<S, CommonSweep> &&
                     requires(const S& sweep, void* stream) { launch_sweep(sweep, stream); };

/// How the call's sequences are split, if each segment takes so many blocks. Throws if the blocks
/// are too many for one launch.
inline Split split_among(const CommonCall& call, std::int64_t blocks) {
  const Split split = call.options.split_sequences
                          ? choose_split(call.sequences, blocks, call.resident_blocks())
                          : Split{call.sequences};
  check_blocks((split.slots + call.shape.N) * blocks);
  return split;
}

/// The same, if each value head takes `slices` blocks.
inline Split split_of(const CommonCall& call, std::int64_t slices) {
  return split_among(call, call.shape.HV * slices);
}

/// prepare(call, arenas), for a pass whose workspace is large. If half of the key heads fill the
/// GPU, the two halves run one after the other, in the same workspace.
template <class Call>
Launches in_halves(const Call& call, Arenas& arenas, std::int64_t blocks_per_key_head,
                   Launches (*prepare)(const Call&, Arenas&)) {
  const std::int64_t half = call.shape.H / 2;
  const std::int64_t blocks = call.shape.N * half * blocks_per_key_head;
  if (10 * blocks < 9 * std::int64_t{call.gpu.sms}) return prepare(call, arenas);
  return one_after_another(arenas, [&](int turn, Arenas& shared) {
    const Call part =
        turn == 0 ? call.some_heads(0, half) : call.some_heads(half, call.shape.H - half);
    return prepare(part, shared);
  });
}

/// For Plan::kernel: a block holds `rows` x `columns` of a state.
inline std::string describe_chunked(int rows, int columns, const Split& split) {
  const std::string words =
      "chunked, " + std::to_string(rows) + " x " + std::to_string(columns) + " state per block";
  return split.slots > 0 ? words + ", split in up to " + std::to_string(split.slots) : words;
}

inline std::string describe_chunked(BlockShape block, const Split& split) {
  return describe_chunked(kTile * block.key_tiles, kTile * block.value_tiles, split);
}

/// The states between which a sweep runs, one for each sequence and head.
struct Ends {
  States start, finish;
  bool backward = false;    ///< Whether it goes from the last token to the first.
  bool transposed = false;  ///< Whether it sees the driver's states as columns x rows.
};

/// It owns the states at the ends of the segments. Sweeps that carry the same state, or its
/// transpose, can share one driver and one link().
class Driver {
 public:
  /// For states of `rows` x `columns`.
  Driver(const CommonCall& call, const Split& split, Arena& workspace, std::int64_t rows,
         std::int64_t columns, Transition transition)
      : list_{.split = split,
              .heads = static_cast<int>(call.shape.HV),
              .heads_per_key = static_cast<int>(call.group()),
              .slices = 1},
        dtype_(call.q.dtype),
        transition_(transition),
        linked_(take_states(workspace, split.slots, call.shape.HV, rows, columns)) {
    if (transition == Transition::found) {
      transitions_ = take_states(workspace, split.slots, call.shape.HV, rows, rows);
    }
  }

  /// The common part of a sweep whose blocks hold a `block` of a `rows` x `columns` state.
  CommonSweep sweep(BlockShape block, std::int64_t rows, std::int64_t columns, const Ends& ends,
                    const Decay& decay = {}) const {
    const Carries carries{ends.start, ends.finish, ends.transposed ? linked_.transposed() : linked_,
                          transitions_, ends.backward};
    CommonSweep common{list_, dtype_, block, carries, transition_, decay, block.key_slices(rows)};
    common.slices = block.slices(rows, columns);
    return common;
  }

  /// Finds the state that each segment starts from, if any sequence is cut.
  template <Launchable Sweep>
  static void link(const Sweep& sweep, void* stream) {
    if (sweep.split.slots == 0) return;
    launch_sweep(summary_of(sweep), stream);
    if (sweep.transition == Transition::decay) {
      link_decayed(sweep, stream);
    } else {
      link_segments(sweep.split, sweep.carries, sweep.heads, stream);
    }
  }

  template <Launchable Sweep>
  static void run(const Sweep& sweep, void* stream) {
    link(sweep, stream);
    launch_sweep(sweep, stream);
  }

 private:
  template <class Sweep>
  static Sweep summary_of(const Sweep& whole) {
    Sweep sweep = whole;
    sweep.summarize = true;
    if (sweep.transition == Transition::found) {
      sweep.phi_slices = sweep.block.value_slices(sweep.carries.transitions.first.K);
      sweep.slices += sweep.phi_slices;
    }
    if constexpr (requires { sweep.drop_outputs(); }) sweep.drop_outputs();
    return sweep;
  }

  /// link_segments() for Transition::decay. (R10)
  static void link_decayed(const CommonSweep& sweep, void* stream);

  WorkList list_;
  DType dtype_;
  Transition transition_;
  States linked_;
  States transitions_{};
};

}  // namespace chunkwise::kernels
