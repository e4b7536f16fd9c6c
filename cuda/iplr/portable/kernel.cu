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
  WarpMaxAbs inverse_max_abs[1];
  float inverse_unit[1];
  SerialPipeline<kStages> input_pipeline;
  SerialPipeline<1> factor_pipeline;
  Work work;

  CW_DEVICE auto& stage_at(int step) { return stages[input_pipeline.slot(step)]; }
  CW_DEVICE auto& inverse(int /*step*/) { return factors.inverse; }
  CW_DEVICE auto& AK(int /*step*/) { return factors.AK; }
  CW_DEVICE auto& output_scores(int /*step*/, const Direction& /*direction*/) {
    return factors.output;
  }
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
    if (!take_work(sweep, memory.work)) return;
    const Producer<Memory> producer{sweep, memory.work, memory};
    const Solver<Memory> solver{sweep, memory};
    Carrier<Memory> carrier{sweep, memory, 0, {}};

    carrier.start();
    serial_loop<Memory::kStages>(memory.work.segment.chunks(), producer, [&](int step) {
      auto&& in = inputs(producer, step);
      if (sweep.direction.solves) solver.score_solve(step, in);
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

  CW_DEVICE decltype(auto) inputs(const Producer<Memory>& producer, int step) const {
    auto& in = producer.memory.stage_at(step);
    if constexpr (Memory::kPaged) {
      const auto from = [&](const TileLoader& map) {
        return ChunkSource{map, sweep.rows_at(producer.work, step), producer.work.head,
                           producer.first_key_tile()};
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
