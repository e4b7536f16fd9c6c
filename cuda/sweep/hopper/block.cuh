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
///     prologue()      which all threads call, and wait for, before they take up their roles. It
///                     sees only the first piece of work.
template <class Block>
concept WarpSpecializedBlock = requires(const Block::Sweep& sweep, Block::Memory& memory) {
  requires std::derived_from<typename Block::Sweep, CommonSweep>;
  requires Scheduler<typename Block::Memory::Scheduler>;
  { memory.schedule } -> std::same_as<typename Block::Memory::Scheduler::Shared&>;
  // All threads call it once, before the block first synchronizes. It initializes the pipelines.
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
    Block::set_up(sweep, memory);
    Scheduler scheduler(sweep, memory.schedule);
    if (!scheduler.start()) return;
    const int group = group_index();
    if constexpr (requires(const Block& block) { block.prologue(); }) {
      at_work(scheduler, memory).prologue();
      sync_block();
    }
    take_role(typename Block::Roles{}, group, scheduler, memory);
  }

  /// Warpgroup `index` plays the first role if that has so many, and otherwise one of the others.
  template <class First, class... Others>
  CW_DEVICE void take_role(RoleList<First, Others...> /*roles*/, int index, Scheduler& scheduler,
                           Shared& memory) const {
    // With the branches the other way round, ptxas adds waits between some of the products.
    if (sizeof...(Others) == 0 || index < First::kGroups) {
      set_registers<WarpSpecialized, First::kRegisters>();
      do {
        at_work(scheduler, memory).play(First{}, First::kGroups == 1 ? 0 : index);
      } while (scheduler.next());
    } else if constexpr (sizeof...(Others) > 0) {
      take_role(RoleList<Others...>{}, index - First::kGroups, scheduler, memory);
    }
  }

  CW_DEVICE Block at_work(const Scheduler& scheduler, Shared& memory) const {
    return make_block<Block>(sweep, scheduler, memory);
  }
};

template <class Block>
void launch_block(const typename Block::Sweep& sweep, void* stream) {
  using Kernel = WarpSpecialized<Block>;
  launch(Kernel{sweep}, Kernel::Scheduler::prepare(sweep, Kernel::kBlocksPerSm, stream), stream);
}

}  // namespace chunkwise::kernels::inline hopper
