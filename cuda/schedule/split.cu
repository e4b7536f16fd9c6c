#include "cuda/schedule/split.cuh"

#include <algorithm>
#include <cmath>

#include "cuda/tile/launch.cuh"

namespace chunkwise::kernels {
namespace {

/// Columns of the state do not mix, so a block carries eight of them through all segments of a
/// sequence. Thread k holds row k.
struct LinkSegments {
  static constexpr int kThreads = 256;
  static constexpr int kBlocksPerSm = 2;
  static constexpr int kColumns = 8;
  static constexpr int kRun = 64;  ///< Entries of Phi that a thread has in flight.

  struct alignas(16) Row {
    float x[kColumns];
  };
  struct Shared {
    Row state[kThreads];
    Row terms[kThreads / kRun * kThreads];
  };

  Split split;
  Carries carries;
  int heads;
  int column_blocks;

  CW_DEVICE void run(Shared& shared) const {
    const int first_column = block_index() % column_blocks * kColumns;
    const int head = block_index() / column_blocks % heads;
    const Segment first = split.segment(block_index() / column_blocks / heads);
    if (!first.exists() || first.index != 0) return;

    const int k = thread_index();
    Row S = read(carries.start.at(first.sequence, head), k, first_column);
    for (int step = 0; step < first.siblings; ++step) {
      const int slot = first.slot + (carries.backward ? first.siblings - 1 - step : step);
      const State linked = carries.linked.at(slot, head);
      const Row Psi = read(linked, k, first_column);
#pragma unroll
      for (int c = 0; c < kColumns; ++c) linked.set(k, first_column + c, S.x[c]);
      if (step + 1 == first.siblings) break;

      shared.state[k] = S;
      sync_block();  // The state is complete, and the last terms have been read.
      S = apply(carries.transitions.at(slot, head), shared, Psi, k);
    }
  }

  CW_DEVICE static Row read(const State& state, int k, int first_column) {
    Row row;
#pragma unroll
    for (int c = 0; c < kColumns; ++c) row.x[c] = state.get(k, first_column + c);
    return row;
  }

  /// Row k of Phi S + Psi. The sum over Phi's columns is cut into runs, so that all threads have
  /// work. (D16)
  CW_DEVICE static Row apply(const State& Phi, Shared& shared, Row sum, int k) {
    const int runs = (Phi.K + kRun - 1) / kRun;
    for (int item = thread_index(); item < runs * Phi.K; item += kThreads) {
      shared.terms[item] = run_of(Phi, shared, item % Phi.K, item / Phi.K * kRun);
    }
    sync_block();  // The terms are complete, and the state has been read.
    for (int run = 0; run < runs && k < Phi.K; ++run) {
      const Row terms = shared.terms[run * Phi.K + k];
#pragma unroll
      for (int c = 0; c < kColumns; ++c) sum.x[c] += terms.x[c];
    }
    return sum;
  }

  CW_DEVICE static Row run_of(const State& Phi, const Shared& shared, int k, int first) {
    const float* entry = Phi.data + k * Phi.k_stride + first * Phi.v_stride;
    float entries[kRun];
#pragma unroll
    for (int j = 0; j < kRun; ++j, entry += Phi.v_stride)
      entries[j] = first + j < Phi.K ? *entry : 0.0f;
    Row sum{};
#pragma unroll
    for (int j = 0; j < kRun; ++j) {
      const Row S = shared.state[first + j];
#pragma unroll
      for (int c = 0; c < kColumns; ++c) sum.x[c] += entries[j] * S.x[c];
    }
    return sum;
  }
};

}  // namespace

Split choose_split(const Sequences& sequences, std::int64_t blocks_per_segment,
                   std::int64_t resident_blocks) {
  constexpr std::int64_t kFewestChunks = 4;  // in a segment; fewer would not repay the launches
  const std::int64_t chunks = sequences.total / kTile;
  // Linking is serial, and one link costs about as much as one chunk.
  const auto balanced = static_cast<std::int64_t>(std::sqrt(2.0 * static_cast<double>(chunks)));
  const std::int64_t idle = resident_blocks / std::max<std::int64_t>(blocks_per_segment, 1);
  const std::int64_t slots = std::min({idle, balanced, chunks / kFewestChunks});
  const std::int64_t most_in_a_sequence =
      sequences.offsets ? slots : divide_up(slots, std::max<std::int64_t>(sequences.count, 1));
  if (sequences.count == 0 || most_in_a_sequence < Split::kFewestSegments) return {sequences};
  return {sequences, static_cast<int>(slots), sequences.total / slots};
}

void link_segments(const Split& split, const Carries& carries, std::int64_t heads, void* stream) {
  const auto column_blocks = divide_up(carries.linked.first.V, LinkSegments::kColumns);
  launch(LinkSegments{split, carries, static_cast<int>(heads), static_cast<int>(column_blocks)},
         split.slots * heads * column_blocks, stream);
}

}  // namespace chunkwise::kernels
