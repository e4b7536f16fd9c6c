// The forward pass's roles in turn, by one warpgroup.
#include "cuda/delta_rule/chunked/forward.cuh"

#include <type_traits>

#include "cuda/delta_rule/portable/input_pipeline.cuh"
#include "cuda/tile/launch.cuh"

namespace chunkwise::kernels::delta_rule::portable {
namespace {

template <class Element, int kKeys, bool kWithOutputs>
struct Memory {
  using T = Element;
  static constexpr int kKeyTiles = kKeys;
  static constexpr int kValueTiles = 1;
  static constexpr bool kOutputs = kWithOutputs;
  static constexpr bool kHasFinishers = false;
  static constexpr int kStages = kKeyTiles == 4 ? 1 : 2;
  static constexpr bool kScoresLate = kKeyTiles == 2;  ///< Its two stages leave only two tiles.

  ForwardStage<T, kKeyTiles, kValueTiles> stages[kStages];
  std::conditional_t<kScoresLate, CompactFactors<T>, Factors<T>> factors[1];
  Gates gates;
  Norms inverse_norms;
  InputPipeline<kStages> input_pipeline;
  SerialPipeline<1> factor_pipeline;
  Work work;

  CW_DEVICE Gates& gates_of(int /*chunk*/) { return gates; }
  CW_DEVICE Norms& norms(int /*chunk*/) { return inverse_norms; }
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
};

template <class Memory>
struct Forward : InTurn {
  using Shared = Memory;

  ForwardSweep sweep;

  CW_DEVICE void run(Shared& memory) const {
    const Work& work = memory.work;
    if (!take_work(sweep, memory.work)) return;
    const Checkpoints& kept = sweep.checkpoints;
    const ForwardProducer<Memory> producer{sweep, work, memory};
    Preparer preparer{sweep, work};
    const Solver<Memory> solver{sweep, memory};
    Carrier<Memory> carrier{sweep, memory, 0, {}};

    carrier.part().load(carrier.S);
    serial_loop<Memory::kStages>(work.segment.chunks(), producer, [&](int chunk) {
      auto& in = memory.stages[memory.input_pipeline.slot(chunk)];
      auto& factors = memory.factors[0];
      preparer.step(chunk, memory.gates, [&] {
        if constexpr (Memory::kOutputs) find_inverse_norms(memory.inverse_norms.q, in.Q);
        normalize_at_once(memory.inverse_norms.k, in.K);
      });
      solver.step(chunk);
      if (sweep.keeps_inverses(work)) {
        unrolled<2>(
            [&](int t) { Keeper{kept.inverse(work, chunk)}.take(t, load(factors.inverse[t])); });
      }
      sync_group();  // The factors are whole.
      const auto store_late_scores = [&] {
        if constexpr (Memory::kScoresLate && Memory::kOutputs) {
          sync_group();  // No one still reads T.
          solver.score_late(chunk);
          sync_group();  // P is whole.
        }
      };
      const Keeper keeper{kept.data ? kept.state(work, chunk) : nullptr};
      carrier.step(chunk, keeper, [] {}, store_late_scores);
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
