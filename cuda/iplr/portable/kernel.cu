// IPLR's roles in turn, by one warpgroup.
#include "cuda/io/portable/paged.cuh"
#include "cuda/iplr/chunked/roles.cuh"
#include "cuda/tile/launch.cuh"

namespace chunkwise::kernels::iplr::portable {
namespace {

template <class Element, int kKeys>
struct Memory {
  using T = Element;
  static constexpr int kKeyTiles = kKeys;
  static constexpr int kCarriers = 1;
  static constexpr int kStages = kKeyTiles == 1 ? 2 : 1;
  static constexpr bool kPaged = kKeyTiles == 4;

  /// In the order of their use.
  union Factors {
    SharedTile<T> AK;
    Inverse<T> inverse;
    OutputScores<T> output;
  };

  Stage<T, kPaged ? 1 : kKeyTiles, 1> stages[kStages];
  Factors factors;
  WarpPeaks inverse_peaks[1];
  float inverse_unit[1];
  Turns<kStages> input_ring;
  Turns<1> factor_ring;
  Task task;

  CW_DEVICE auto& stage_at(int step) { return stages[input_ring.slot(step)]; }
  CW_DEVICE auto& inverse(int /*step*/) { return factors.inverse; }
  CW_DEVICE auto& AK(int /*step*/) { return factors.AK; }
  CW_DEVICE auto& output_scores(int /*step*/, const Way& /*way*/) { return factors.output; }
};

/// Stands for a Stage that has room for all its keys.
template <class T, int kKeyTiles>
struct PagedStage {
  PagedChunk<T, kKeyTiles> Q, K, B, A;
  SharedTile<T> (&U)[1];
  SharedTile<T> (&V)[1];
};

template <class Memory>
struct Chunked : InTurn {
  using Shared = Memory;

  ChunkedSweep sweep;

  CW_DEVICE void run(Shared& memory) const {
    if (!take_task(sweep, memory.task)) return;
    const Feeder<Memory> feeder{sweep, memory.task, memory};
    const Solver<Memory> solver{sweep, memory};
    Carrier<Memory> carrier{sweep, memory, 0, {}};

    carrier.start();
    take_turns<Memory::kStages>(memory.task.segment.chunks(), feeder, [&](int step) {
      auto&& in = inputs(feeder, step);
      if (sweep.way.solves) solver.score_solve(step, in);
      sync_group();  // AK is whole.
      const auto U = carrier.find_u(step, in, [&] {
        sync_group();  // No one still reads AK.
        solver.invert(step, in);
        sync_group();  // T is whole.
      });
      if (sweep.writes_out) solver.score_output(step, in, [] { sync_group(); });  // Nor T.
      sync_group();  // The scores are whole.
      carrier.go_through(step, in, U);
    });
    carrier.finish();
  }

  CW_DEVICE decltype(auto) inputs(const Feeder<Memory>& feeder, int step) const {
    auto& in = feeder.memory.stage_at(step);
    if constexpr (Memory::kPaged) {
      const auto from = [&](const ChunkMap& map) {
        return ChunkSource{map, sweep.rows_at(feeder.task, step), feeder.task.head,
                           feeder.first_key_tile()};
      };
      return PagedStage<typename Memory::T, Memory::kKeyTiles>{{in.Q, from(sweep.query)},
                                                               {in.K, from(sweep.key)},
                                                               {in.B, from(sweep.b)},
                                                               {in.A, from(sweep.a)},
                                                               in.U,
                                                               in.V};
    } else {
      return in;
    }
  }
};

}  // namespace

void launch_chunked(const ChunkedSweep& sweep, DType dtype, BlockShape shape, void* stream) {
  with_kernel_shape(dtype, shape, [&]<class T, int kKeys, int /*kValues*/>() {
    launch(Chunked<Memory<T, kKeys>>{{}, sweep}, sweep.blocks(), stream);
  });
}

}  // namespace chunkwise::kernels::iplr::portable
