// The skeleton of every sweep on the Hopper rung: warp specialization. Each role has warpgroups of
// its own, and the roles meet only at their pipelines.
#pragma once

#include <concepts>

#include "cuda/schedule/scheduler.cuh"
#include "cuda/sweep/sweep.cuh"
#include "cuda/tile/launch.cuh"

namespace chunkwise::kernels::inline hopper {

/// A block derives a type from this for each role: so many warpgroups, with so many registers for
/// each thread.
template <int kGroupCount, int kRegisterCount>
struct Role {
  static constexpr int kGroups = kGroupCount;
  static constexpr int kRegisters = kRegisterCount;
  static_assert(kRegisters % 8 == 0 && kRegisters >= 24, "setmaxnreg takes no other counts");
};

/// A block's roles, in the order of their warpgroups. The producer comes last.
template <class... Roles>
struct RoleList {
  static constexpr int kThreads = (Roles::kGroups + ...) * kGroup;
  static constexpr int kRegisters = ((Roles::kGroups * Roles::kRegisters) + ...) * kGroup;

  template <class Block>
  static constexpr bool kArePlayedBy =
      (requires(const Block& block) { block.play(Roles{}, 0); } && ...);
};

/// What an operator supplies. The block derives from BlockAtWork, and may also have
///
///     kBlocksPerSm    if more than one block should fit an SM
///     prologue()      which the first warpgroup calls before each piece of work, and all wait for
///     retire(role)    which each thread of a role calls after the last piece
///
/// Its Memory names a scheduler. For a SerialScheduler it lists its pipelines() in a tuple, since
/// they start anew with each piece.
template <class Block>
concept WarpSpecializedBlock = requires(const Block::Sweep& sweep, Block::Memory& memory) {
  requires std::derived_from<typename Block::Sweep, CommonSweep>;
  { memory.schedule } -> std::same_as<typename Block::Memory::Scheduler::Shared&>;
  // The first warpgroup calls it. It initializes the pipelines.
  Block::set_up(sweep, memory);
  // play(role, index) is all that warpgroup `index` of a role does for one piece of work.
  requires Block::Roles::template kArePlayedBy<Block>;
};

template <class Block>
inline constexpr int kBlocksPerSmOf = 1;
template <class Block>
  requires requires { Block::kBlocksPerSm; }
inline constexpr int kBlocksPerSmOf<Block> = Block::kBlocksPerSm;

template <class Block>
struct WarpSpecialized {
  using Shared = Block::Memory;
  using Scheduler = Shared::Scheduler;

  static constexpr int kThreads = Block::Roles::kThreads;
  static constexpr int kBlocksPerSm = kBlocksPerSmOf<Block>;
  static_assert(kBlocksPerSm * Block::Roles::kRegisters <= 64 * 1024, "an SM has 64 K registers");
  static_assert(kBlocksPerSm * (sizeof(Shared) + 1024) <= kHopperSharedBytes + 1024,
                "an SM has 228 KB of shared memory, and each block pays 1 KB");

  Block::Sweep sweep;

  CW_DEVICE void run(Shared& memory) const {
    static_assert(
        WarpSpecializedBlock<Block>);  // Here, since Clang finds no GPU function from the host.
    if (sweep.summarizes()) let_next_kernel_start();
    Scheduler scheduler(sweep, memory.schedule);
    if (scheduler.start()) {
      const int group = group_index();
      if constexpr (!Scheduler::kOverlaps) {
        if (thread_index() == 0) init_barrier(memory.schedule.roles, kThreads);
      }
      if (group == 0) prepare(scheduler, memory);
      sync_block();
      take_role</*kIsFirst=*/true>(typename Block::Roles{}, group, scheduler, memory);
    }
    // What follows in the stream waits only for this kernel, so this one waits for the summaries.
    if (sweep.phase == Phase::early && block_index() == 0 && thread_index() == 0) {
      wait_for_previous_kernel();
    }
  }

  CW_DEVICE void prepare(const Scheduler& scheduler, Shared& memory) const {
    Block::set_up(sweep, memory);
    if constexpr (requires(const Block& block) { block.prologue(); }) {
      at_work(scheduler, memory).prologue();
    }
  }

  /// Warpgroup `index` plays the first role if that has so many, and otherwise one of the others.
  template <bool kIsFirst, class First, class... Others>
  CW_DEVICE void take_role(RoleList<First, Others...> /*roles*/, int index, Scheduler& scheduler,
                           Shared& memory) const {
    // With the branches the other way round, ptxas adds waits between some of the products.
    if (sizeof...(Others) == 0 || index < First::kGroups) {
      set_registers<WarpSpecialized, First::kRegisters>();
      if (First::kGroups == 1) index = 0;
      if constexpr (Scheduler::kOverlaps) {
        play_overlapping<First, kIsFirst, sizeof...(Others) == 0>(index, scheduler, memory);
      } else {
        play_in_step<First, kIsFirst>(index, scheduler, memory);
      }
    } else if constexpr (sizeof...(Others) > 0) {
      take_role</*kIsFirst=*/false>(RoleList<Others...>{}, index - First::kGroups, scheduler,
                                    memory);
    }
  }

  template <class Played, bool kIsFirst>
  CW_DEVICE void play_in_step(int index, Scheduler& scheduler, Shared& memory) const {
    const auto sync_roles = [&] { Scheduler::meet(memory.schedule); };
    while (true) {
      at_work(scheduler, memory).play(Played{}, index);
      if (!scheduler.template next<kIsFirst>(sync_roles)) return;
      if (kIsFirst && index == 0) {
        if (thread_index() == 0) {
          std::apply([](auto&... all) { (all.invalidate(), ...); }, memory.pipelines());
        }
        prepare(scheduler, memory);
      }
      sync_warp();
      sync_roles();
    }
  }

  /// The first role carries the state, so it alone waits for a relay's baton.
  template <class Played, bool kIsFirst, bool kIsLast>
  CW_DEVICE void play_overlapping(int index, Scheduler& scheduler, Shared& memory) const {
    do {
      if (kIsFirst && scheduler.work().is_leg) {
        if (thread_index() == 0) sweep.take_baton(scheduler.work());
        sync_warp();
        sync_first_groups<Played::kGroups>();
      }
      at_work(scheduler, memory).play(Played{}, index);
      if (kIsFirst && scheduler.work().is_leg) {
        sync_first_groups<Played::kGroups>();  // The state has been stored.
        if (thread_index() == 0) sweep.pass_baton(scheduler.work());
      }
    } while (scheduler.template next<kIsLast>());
    if constexpr (requires(const Block& block) { block.retire(Played{}); }) {
      at_work(scheduler, memory).retire(Played{});
    }
  }

  CW_DEVICE Block at_work(const Scheduler& scheduler, Shared& memory) const {
    return make_block<Block>(sweep, scheduler, memory);
  }
};

template <class Block>
void launch_block(const typename Block::Sweep& sweep, void* stream) {
  using Kernel = WarpSpecialized<Block>;
  launch(Kernel{sweep}, blocks_for(sweep, Kernel::kBlocksPerSm, Kernel::Scheduler::kOverlaps),
         stream, sweep.start());
}

/// One kernel for a sweep, and its twin if it has one.
template <class Block>
struct Twins {
  using Kernel = WarpSpecialized<Block>;
  using Shared = Kernel::Shared;
  static constexpr int kThreads = Kernel::kThreads;
  static constexpr int kBlocksPerSm = Kernel::kBlocksPerSm;

  Kernel kernels[2];

  CW_DEVICE void run(Shared& memory) const { kernels[kernels[0].sweep.twin()].run(memory); }
};

template <class Block>
void launch_twins(const typename Block::Sweep& sweep, const typename Block::Sweep& twin,
                  void* stream) {
  static_assert(!Twins<Block>::Kernel::Scheduler::kOverlaps);
  launch(Twins<Block>{{{sweep}, {twin}}}, blocks_for(sweep, Twins<Block>::kBlocksPerSm), stream,
         sweep.start());
}

}  // namespace chunkwise::kernels::inline hopper
