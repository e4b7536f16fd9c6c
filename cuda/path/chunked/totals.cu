#include "cuda/path/chunked/totals.cuh"

#include "cuda/tile/launch.cuh"

namespace chunkwise::kernels::path::CW_RUNG {
namespace {

struct Settle {
  static constexpr int kThreads = 256;
  static constexpr int kBlocksPerSm = 8;
  static constexpr int kSumsPerBlock = kTile * kTile;
  struct Shared {};

  Totals totals;

  CW_DEVICE void run(Shared& /*unused*/) const {
    const std::int64_t first = std::int64_t{block_index()} * kSumsPerBlock;
    for (int i = thread_index(); i < kSumsPerBlock && first + i < totals.count; i += kThreads) {
      totals.at(0, 0).settle(first + i);
    }
  }
};

}  // namespace

void Totals::settle(void* stream) const {
  launch(Settle{*this}, divide_up(count, Settle::kSumsPerBlock), stream);
}

}  // namespace chunkwise::kernels::path::CW_RUNG
