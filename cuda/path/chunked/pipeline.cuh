// The pipeline of the attention kernels: its shared storage, its producer and its consumers.
#pragma once

#include <algorithm>

#include "cuda/path/chunked/rows.cuh"
#include "cuda/tile/pipeline.cuh"

namespace chunkwise::kernels::path::CW_RUNG {

CW_DEVICE bool is_first_producer() { return kProducerLanes == 1 || lane() == 0; }

template <int kWidth, int kStages, class StreamedStats>
struct TilePipeline {
  using Stats = StreamedStats;

  /// An item is a matrix, or a tile's vectors and then its values.
  Tile items[kStages][2][kWidth];
  Stats stats[kStages];
  TileCoord work_coords[2];  ///< A tile group's first tile. A tile of -1 ends the kernel.
  BarrierPipeline<kStages> item_barriers;
  BarrierPipeline<2> work_barriers;
  Barrier turns[kConsumers];

  CW_DEVICE void init() {
    for (Barrier& turn : turns) init_barrier(turn, kGroup);
    item_barriers.init(kProducerLanes, kConsumers * kGroup);
    work_barriers.init(kProducerLanes, kConsumers * kGroup);
  }
};

/// How many stages fit in shared memory, if the block needs `other_tiles` as well.
template <class Stats>
constexpr int stages_beside(int other_tiles, int width) {
  constexpr int kMost = 8;
  constexpr int kBytes = kHopper ? kHopperSharedBytes : kPortableSharedBytes;
  const int slot_bytes = 2 * width * sizeof(Tile) + sizeof(Stats);
  return std::min(kMost,
                  (kBytes - 2048 - other_tiles * static_cast<int>(sizeof(Tile))) / slot_bytes);
}

/// The pipeline that fills the rest of a block's shared memory.
template <int kOtherTiles, int kWidth, class Stats>
using PipelineBeside = TilePipeline<kWidth, stages_beside<Stats>(kOtherTiles, kWidth), Stats>;

/// The producer's end of the pipeline.
template <class Storage>
class Producer {
 public:
  CW_DEVICE explicit Producer(Storage& pipeline) : pipeline_(pipeline) {}

  CW_DEVICE void publish_work(const TileCoord& work) {
    pipeline_.work_barriers.wait_free(work_);
    if (is_first_producer()) pipeline_.work_coords[pipeline_.work_barriers.slot(work_)] = work;
    pipeline_.work_barriers.fill(work_++);
  }

  /// Loads the next item: `count` tile images, and optionally values and row statistics.
  CW_DEVICE void load(const Piece* images, int count, const TileLoader* values = nullptr,
                      const ChunkRows& rows = {}, int head = 0,
                      const Storage::Stats* stats = nullptr) {
    const int slot = pipeline_.item_barriers.slot(item_);
    Barrier& full = pipeline_.item_barriers.full_barrier(item_);
    pipeline_.item_barriers.wait_free(item_);
    fetch(pipeline_.items[slot], images, full, count * sizeof(Tile));
    if (values) values->load(pipeline_.items[slot][1], rows, head, 0, full);
    if (stats) fetch(pipeline_.stats[slot], stats, full);
    report_loads(full);
    ++item_;
  }

 private:
  Storage& pipeline_;
  int item_ = 0, work_ = 0;
};

/// A consumer's end of the pipeline. Every consumer waits for and releases every item, including
/// those that only another consumer reads.
template <class T, class Storage>
class Consumer {
 public:
  CW_DEVICE explicit Consumer(Storage& pipeline) : pipeline_(pipeline), index_(group_index()) {}

  CW_DEVICE int index() const { return index_; }

  /// Calls f(TileCoord) for each of the block's pieces of work.
  template <class Function>
  CW_DEVICE void for_each_work(const Function& f) {
    for (int work = 0;; ++work) {
      pipeline_.work_barriers.wait_full(work);
      const TileCoord& tile_group = pipeline_.work_coords[pipeline_.work_barriers.slot(work)];
      if (shuffle(tile_group.tile, 0) < 0) return;
      f(tile_group);
      pipeline_.work_barriers.release(work);
    }
  }

  /// Waits for the next item, and returns its number.
  CW_DEVICE int wait_next() {
    pipeline_.item_barriers.wait_full(item_);
    return item_++;
  }

  /// Releases an item that was read only by products which have been waited for.
  CW_DEVICE void release(int item) { pipeline_.item_barriers.release(item); }

  /// Releases an item that was read by loads. Without the fence they would race with the next TMA
  /// copy.
  CW_DEVICE void release_after_loads(int item) {
    fence_async();
    release(item);
  }

  CW_DEVICE void skip(int count) {
    for (int i = 0; i < count; ++i) release(wait_next());
  }

  /// The next kConsumers items are one for each consumer. Waits for this one's, and skips the rest.
  CW_DEVICE int wait_own() {
    skip(index_);
    const int item = wait_next();
    skip(kConsumers - 1 - index_);
    return item;
  }

  /// Calls f(). In a step that two consumers share, they take turns at it. Left to themselves they
  /// keep in step, and want the tensor cores together and then the exponentials together. This is
  /// the ping-pong of FlashAttention-3.
  CW_DEVICE void in_turn(bool is_shared, const auto& f) {
    const bool waits = kConsumers > 1 && is_shared;
    // Consumer 0 starts, by waiting for the phase before the first.
    if (waits) wait_phase(pipeline_.turns[index_], parity_);
    f();
    if (!waits) return;
    arrive(pipeline_.turns[kConsumers - 1 - index_]);
    parity_ ^= 1;
  }

  CW_DEVICE auto& matrix(int item) { return pipeline_.items[pipeline_.item_barriers.slot(item)]; }
  CW_DEVICE auto& vectors(int item) { return matrix(item)[0]; }
  CW_DEVICE auto& values(int item) { return as<T>(matrix(item)[1]); }
  CW_DEVICE const auto& stats(int item) {
    return pipeline_.stats[pipeline_.item_barriers.slot(item)];
  }

 private:
  Storage& pipeline_;
  int index_;
  int item_ = 0;
  int parity_ = 1 - index_;
};

}  // namespace chunkwise::kernels::path::CW_RUNG
