// The pipeline of buffers between the producer and the warpgroups that walk.
#pragma once

#include <algorithm>

#include "cuda/path/chunked/rows.cuh"
#include "cuda/tile/pipeline.cuh"

namespace chunkwise::kernels::path::CW_RUNG {

CW_DEVICE bool is_first_producer() { return kProducerLanes == 1 || lane() == 0; }

template <int kWidth, int kSlots, class NotesMet>
struct Pipe {
  using Notes = NotesMet;

  /// An item is a matrix, or a tile's vectors and then its values.
  Tile items[kSlots][2][kWidth];
  Notes notes[kSlots];
  Spot tasks[2];  ///< The first tile of a party. One that does not exist ends the work.
  BarrierPipeline<kSlots> pipeline;
  BarrierPipeline<2> work_pipeline;

  CW_DEVICE void init() {
    pipeline.init(kProducerLanes, kWalkers * kGroup);
    work_pipeline.init(kProducerLanes, kWalkers * kGroup);
  }
};

/// How many slots a Pipe has room for, where the block needs `other_tiles` as well.
template <class Notes>
constexpr int slots_beside(int other_tiles, int width) {
  constexpr int kMost = 8;
  constexpr int kBytes = kHopper ? kHopperSharedBytes : kPortableSharedBytes;
  const int slot_bytes = 2 * width * sizeof(Tile) + sizeof(Notes);
  return std::min(kMost,
                  (kBytes - 2048 - other_tiles * static_cast<int>(sizeof(Tile))) / slot_bytes);
}

/// The Pipe that fills the rest of a block's shared memory.
template <int kOtherTiles, int kWidth, class Notes>
using PipeBeside = Pipe<kWidth, slots_beside<Notes>(kOtherTiles, kWidth), Notes>;

/// The loading end.
template <class Pipe>
class Writer {
 public:
  CW_DEVICE explicit Writer(Pipe& pipe) : pipe_(pipe) {}

  CW_DEVICE void announce(const Spot& work) {
    pipe_.work_pipeline.wait_free(work_);
    if (is_first_producer()) pipe_.tasks[pipe_.work_pipeline.slot(work_)] = work;
    pipe_.work_pipeline.fill(work_++);
  }

  /// An item starts with `count` images, and may have values and notes too.
  CW_DEVICE void send(const Piece* images, int count, const TileLoader* values = nullptr,
                      const ChunkRows& rows = {}, int head = 0,
                      const Pipe::Notes* notes = nullptr) {
    const int slot = pipe_.pipeline.slot(item_);
    Barrier& full = pipe_.pipeline.full_barrier(item_);
    pipe_.pipeline.wait_free(item_);
    fetch(pipe_.items[slot], images, full, count * sizeof(Tile));
    if (values) values->load(pipe_.items[slot][1], rows, head, 0, full);
    if (notes) fetch(pipe_.notes[slot], notes, full);
    report_loads(full);
    ++item_;
  }

 private:
  Pipe& pipe_;
  int item_ = 0, work_ = 0;
};

/// A walker's end. Each sees every item, and skips those that are for another alone.
template <class T, class Pipe>
class Reader {
 public:
  CW_DEVICE explicit Reader(Pipe& pipe) : pipe_(pipe), walker_(group_index()) {}

  CW_DEVICE int walker() const { return walker_; }

  /// Calls f(Spot) for each of the block's tasks.
  template <class Function>
  CW_DEVICE void for_each_work(const Function& f) {
    for (int work = 0;; ++work) {
      pipe_.work_pipeline.wait_full(work);
      const Spot& party = pipe_.tasks[pipe_.work_pipeline.slot(work)];
      if (shuffle(party.tile, 0) < 0) return;
      f(party);
      pipe_.work_pipeline.release(work);
    }
  }

  /// Waits for the next item, and returns its name.
  CW_DEVICE int take() {
    pipe_.pipeline.wait_full(item_);
    return item_++;
  }

  /// For an item whose every read has gone into a product that has been waited for.
  CW_DEVICE void release(int item) { pipe_.pipeline.release(item); }

  /// For any other. Loads that are still under way would race with the next item's copy.
  CW_DEVICE void release_after_loads(int item) {
    fence_async();
    release(item);
  }

  CW_DEVICE void skip(int count) {
    for (int i = 0; i < count; ++i) release(take());
  }

  /// The next items are one for each walker.
  CW_DEVICE int take_own() {
    skip(walker_);
    const int item = take();
    skip(kWalkers - 1 - walker_);
    return item;
  }

  CW_DEVICE auto& matrix(int item) { return pipe_.items[pipe_.pipeline.slot(item)]; }
  CW_DEVICE auto& vectors(int item) { return matrix(item)[0]; }
  CW_DEVICE auto& values(int item) { return as<T>(matrix(item)[1]); }
  CW_DEVICE const auto& notes(int item) { return pipe_.notes[pipe_.pipeline.slot(item)]; }

 private:
  Pipe& pipe_;
  int walker_;
  int item_ = 0;
};

}  // namespace chunkwise::kernels::path::CW_RUNG
