// Copies by cp.async, 16 bytes for each thread at a time. A load that is given a Barrier is made by
// one warp, which then calls report_loads(). Any other, and every store, is shared by a warpgroup.
#pragma once

#include <cstdint>
#include <type_traits>

#include "cuda/io/gather.cuh"
#include "cuda/schedule/segment.cuh"
#include "cuda/tile/pipeline.cuh"
#include "cuda/tile/shared.cuh"

namespace chunkwise::kernels::inline portable {

inline constexpr int kProducerLanes = kWarp;

CW_DEVICE bool is_producer() { return true; }
CW_DEVICE bool is_storer() { return true; }
CW_DEVICE bool is_prefetcher() { return false; }
CW_DEVICE void report_loads(Barrier& full) { arrive_after_pieces(full); }

/// The threads that share a load.
template <class FullBarrier>
inline constexpr int kLoadingThreads =
    std::is_same_v<FullBarrier, Barrier&> ? kProducerLanes : kGroup;

/// A token tensor. What lies past a chunk's rows or the tensor's width loads as zeros, and is not
/// stored. That pads any head size to whole tiles, and ends each sequence.
class TileLoader {
 public:
  TileLoader() = default;

  /// The tensor must fit().
  explicit TileLoader(const Tokens& tensor) : tensor_(tensor) {}

  static bool fits(const Tokens& tensor) { return is_aligned(tensor); }

  /// Each of these moves kCount neighbouring tiles, from tile `first` of the head's columns on.
  template <class T, int kCount, class FullBarrier>
  CW_DEVICE void load(SharedTile<T> (&tiles)[kCount], const ChunkRows& rows, int head, int first,
                      FullBarrier&& /*full*/) const {
    visit<kLoadingThreads<FullBarrier>>(tiles, rows, head, first,
                                        [](Piece& shared, const Piece* global, bool inside) {
                                          load_piece(shared, global, inside);
                                        });
  }

  template <class T, int kCount>
  CW_DEVICE void store(const SharedTile<T> (&tiles)[kCount], const ChunkRows& rows, int head,
                       int first) const {
    visit<kGroup>(tiles, rows, head, first, [](const Piece& shared, Piece* global, bool inside) {
      if (inside) *global = shared;
    });
  }

  /// Only TMA prefetches.
  template <int kCount>
  CW_DEVICE void prefetch(const ChunkRows& /*rows*/, int /*head*/, int /*first*/) const {}

 private:
  /// Calls f(piece, its place in the tensor, whether it has one). Eight threads share a row.
  template <int kThreads, class Tile, int kCount, class Function>
  CW_DEVICE void visit(Tile (&tiles)[kCount], const ChunkRows& rows, int head, int first,
                       const Function& f) const {
    constexpr int kRowsAtOnce = kThreads / 8;
    const int first_row = static_cast<int>(static_cast<unsigned>(thread_index()) % kThreads / 8);
    const int column = kTile * first + 8 * (lane() % 8);
    const int columns_left = static_cast<int>(tensor_.width) - column;
    auto* place = static_cast<std::uint16_t*>(tensor_.data) +
                  tensor_.row(rows.batch, rows.first + first_row, head) + column;
    unrolled<kTile / kRowsAtOnce>([&](int i) {
      const int row = first_row + kRowsAtOnce * i;
      unrolled<kCount>([&](int t) {
        f(piece(tiles[t], row, lane() % 8), reinterpret_cast<Piece*>(place + kTile * t),
          row < rows.count && kTile * t < columns_left);
      });
      place += kRowsAtOnce * tensor_.token_stride;
    });
  }

  Tokens tensor_;
};

template <class Target, class FullBarrier>
CW_DEVICE void fetch(Target& target, const void* source, FullBarrier&& /*full*/,
                     int bytes = sizeof(Target)) {
  const int pieces = bytes / static_cast<int>(sizeof(Piece));
#pragma unroll 4
  for (int i = thread_index() % kLoadingThreads<FullBarrier>; i < pieces;
       i += kLoadingThreads<FullBarrier>) {
    load_piece(reinterpret_cast<Piece*>(&target)[i], static_cast<const Piece*>(source) + i);
  }
}

CW_DEVICE void prefetch_run(const void* /*source*/, int /*bytes*/) {}

CW_DEVICE void put(void* target, const void* shared, int bytes) {
  const int pieces = bytes / static_cast<int>(sizeof(Piece));
  for (int i = thread_index() % kGroup; i < pieces; i += kGroup) {
    static_cast<Piece*>(target)[i] = static_cast<const Piece*>(shared)[i];
  }
}

/// For a warpgroup with no pipeline: it waits for each load, while others keep the SM busy.
struct SerialProducer {
  // NOLINTBEGIN(readability-convert-member-functions-to-static): Hopper's has a state.
  CW_DEVICE explicit SerialProducer(Barrier& /*unused*/) {}

  /// Once all threads have come here, each calls loads(WholeGroup{}).
  template <class Function>
  CW_DEVICE void start(const Function& loads) {
    sync_group();
    loads(WholeGroup{});
  }

  CW_DEVICE void wait() { wait_for_loads(); }

  template <class Function>
  CW_DEVICE void load(const Function& loads) {
    start(loads);
    wait();
  }
  // NOLINTEND(readability-convert-member-functions-to-static)
};

}  // namespace chunkwise::kernels::inline portable
