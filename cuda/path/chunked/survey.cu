// The first look at the inputs: each sequence's Peaks, and each tile's Notes.
#include <cmath>

#include "cuda/path/chunked/depot.cuh"
#include "cuda/tile/launch.cuh"
#include "cuda/tile/shared.cuh"

namespace chunkwise::kernels::path::CW_RUNG {
namespace {

/// A block takes a tile and a key head. Eight threads share a row.
template <class T, int kWidth>
struct Survey {
  static constexpr int kThreads = 8 * kTile;
  static constexpr int kBlocksPerSm = 2;
  struct Shared {
    Peaks of_warp[kThreads / kWarp];
  };

  Depot depot;
  Tokens q, k, v, o, d_o;

  /// A thread's part of a row.
  struct Part {
    Piece pieces[kWidth];

    CW_DEVICE float at(int i) const {
      const Pair pair = unpack<T>(pieces[i / 8].pair[i % 8 / 2]);
      return i % 2 == 0 ? pair.first : pair.second;
    }

    /// What is not finite must not decide the unit of the rest.
    CW_DEVICE float peak() const {
      float largest = 0;
      unrolled<8 * kWidth>([&](int i) { largest = std::fmax(largest, std::abs(at(i))); });
      return largest < INFINITY ? largest : 0;
    }
  };

  CW_DEVICE void run(Shared& shared) const {
    const Spot spot = Spot::of_tile(depot.sequences, block_index() / depot.key_heads,
                                    block_index() % depot.key_heads);
    if (!spot.exists()) return;
    const Part keys = read(k, spot, spot.head);
    const Part values = read(v, spot, spot.head);
    Peaks peaks{};
    for (int head = spot.head * depot.group; head < (spot.head + 1) * depot.group; ++head) {
      const Part queries = read(q, spot, head);
      const Part incoming = read(d_o, spot, head);
      write_notes(spot, head, incoming, read(o, spot, head));
      peaks.q = std::fmax(peaks.q, queries.peak());
      peaks.d_o = std::fmax(peaks.d_o, incoming.peak());
    }
    peaks = {max_of_lanes(peaks.q), max_of_lanes(keys.peak()), max_of_lanes(values.peak()),
             max_of_lanes(peaks.d_o)};
    if (lane() == 0) shared.of_warp[thread_index() / kWarp] = peaks;
    sync_block();
    if (thread_index() < kWarp) raise_peaks(shared, spot);
  }

  CW_DEVICE static Part read(const Tokens& tensor, const Spot& spot, int head) {
    const ChunkRows rows = spot.rows();
    const int row = thread_index() / 8;
    Part part{};
    unrolled<kWidth>([&](int c) {
      const int column = kTile * c + 8 * (thread_index() % 8);
      if (row >= rows.count || column >= tensor.width) return;
      const std::uint64_t index = tensor.row(rows.batch, rows.first + row, head) + column;
      part.pieces[c] = static_cast<const Piece*>(tensor.data)[index / 8];
    });
    return part;
  }

  CW_DEVICE void write_notes(const Spot& spot, int head, const Part& incoming,
                             const Part& outputs) const {
    Notes& notes = *depot.notes.at(head, spot.number());
    const int row = thread_index() / 8;
    const bool leads = thread_index() % 8 == 0;
    if (depot.backward) {
      float delta = 0;
      unrolled<8 * kWidth>([&](int i) { delta += incoming.at(i) * outputs.at(i); });
      delta = sum_lanes<8>(delta);
      if (leads) notes.delta[row] = delta;
      if (leads) notes.lse[row] = (*depot.lse.at(head, spot.number()))[row] - kBoostBits;
    }
    if (!depot.gated || !leads) return;
    const auto [batch, first, count] = spot.rows();
    const double before = spot.tile > 0 ? depot.gates.get(batch, first - 1, head) : 0.0;
    const double G = depot.gates.get(batch, first + smaller(row, count - 1), head);
    notes.gate[row] = static_cast<float>(G - before);
    if (row == 0) notes.before = before;
  }

  CW_DEVICE void raise_peaks(const Shared& shared, const Spot& spot) const {
    Peaks& peaks = *depot.peaks.at(spot.head, spot.strip.sequence);
    const Peaks& own = shared.of_warp[lane() % (kThreads / kWarp)];
    const auto raise = [](float& peak, float value) {
      value = max_of_lanes(value);
      if (lane() == 0 && value > 0) raise_to(&peak, value);
    };
    raise(peaks.q, own.q);
    raise(peaks.k, own.k);
    raise(peaks.v, own.v);
    raise(peaks.d_o, own.d_o);
  }
};

}  // namespace

void survey(const Call& call, const Depot& depot, const Tokens& kept_o, void* stream) {
  const auto if_backward = [&](const Tokens& tensor) { return depot.backward ? tensor : Tokens{}; };
  with_shape(call, depot, [&]<class T, int kWidth>() {
    launch(Survey<T, kWidth>{depot, call.q, call.k, if_backward(call.v), if_backward(kept_o),
                             if_backward(call.d_o)},
           depot.tiles * depot.key_heads, stream);
  });
}

}  // namespace chunkwise::kernels::path::CW_RUNG
