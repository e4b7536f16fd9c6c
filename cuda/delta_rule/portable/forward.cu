// The forward pass's roles in turn, by one warpgroup.
#include "cuda/delta_rule/chunked/forward.cuh"

#include "cuda/delta_rule/portable/input_turns.cuh"
#include "cuda/tile/launch.cuh"

namespace chunkwise::kernels::delta_rule::portable {
namespace {

template <class Element, int kKeys, bool kWithOutputs>
struct Memory {
  using T = Element;
  static constexpr int kKeyTiles = kKeys;
  static constexpr int kValueTiles = 1;
  static constexpr bool kOutputs = kWithOutputs;
  static constexpr int kStages = kKeyTiles == 4 ? 1 : 2;

  ForwardStage<T, kKeyTiles, kValueTiles> stages[kStages];
  Factors<T> factors[1];
  Gates gates[kStages];
  Vector inverse_norms;  ///< Of the queries.
  InputTurns<kStages> input_ring;
  Turns<1> factor_ring;
  Task task;

  CW_DEVICE Vector& r_q(int /*chunk*/) { return inverse_norms; }
};

/// Writes tiles of a checkpoint straight from registers.
struct Keeper {
  std::byte* images;

  template <class T>
  CW_DEVICE void take(int p, const Operand<T>& rounded) const {
    Image& image = reinterpret_cast<Image*>(images)[p];
    unrolled<4>(
        [&](int j) { store_block<false>(image, warp_in_group(), j, &rounded.pair[4 * j]); });
  }

  CW_DEVICE static void send() {}
};

template <class Memory>
struct Forward : InTurn {
  using Shared = Memory;

  ForwardSweep sweep;

  CW_DEVICE void run(Shared& memory) const {
    const Task& task = memory.task;
    if (!take_task(sweep, memory.task)) return;
    const Checkpoints& kept = sweep.checkpoints;
    const ForwardCopier<Memory> copier{sweep, task, memory};
    Preparer preparer{sweep, task};
    const Solver<Memory> solver{sweep, memory};
    Carrier<Memory> carrier{sweep, memory, 0, {}};

    carrier.part().load(carrier.S);
    take_turns<Memory::kStages>(task.segment.chunks(), copier, [&](int chunk) {
      const int slot = memory.input_ring.slot(chunk);
      auto& in = memory.stages[slot];
      if (Memory::kOutputs && sweep.normalize) find_inverse_norms(memory.r_q(chunk), in.Q);
      preparer.step</*kQueries=*/false>(chunk, in, memory.gates[slot]);
      const auto inverse = solver.step(chunk);
      if (kept.data && task.slice == 0) Keeper{kept.inverse(task, chunk)}.take(0, inverse);
      sync_group();  // T and P are whole.
      carrier.step(chunk, Keeper{kept.data ? kept.state(task, chunk) : nullptr}, [] {});
    });
    carrier.finish();
  }
};

}  // namespace

void launch_forward(const ForwardSweep& sweep, bool outputs, DType dtype, BlockShape shape,
                    void* stream) {
  with_kernel_shape(dtype, shape, [&]<class T, int kKeys, int /*kValues*/>() {
    if (outputs) {
      launch(Forward<Memory<T, kKeys, true>>{{}, sweep}, sweep.blocks(), stream);
    } else {
      launch(Forward<Memory<T, kKeys, false>>{{}, sweep}, sweep.blocks(), stream);
    }
  });
}

}  // namespace chunkwise::kernels::delta_rule::portable
