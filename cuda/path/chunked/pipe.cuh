// The ring of buffers between the feeder and the warpgroups that walk.
#pragma once

#include <algorithm>

#include "cuda/path/chunked/rows.cuh"
#include "cuda/tile/ring.cuh"

namespace chunkwise::kernels::path::CW_RUNG {

CW_DEVICE bool is_first_feeder() { return kFeeders == 1 || lane() == 0; }

template <int kWidth, int kSlots, class NotesMet>
struct Pipe {
  using Notes = NotesMet;

  /// An item is a matrix, or a tile's vectors and then its values.
  Tile items[kSlots][2][kWidth];
  Notes notes[kSlots];
  Spot tasks[2];  ///< The first tile of a party. One that does not exist ends the work.
  Ring<kSlots> ring;
  Ring<2> task_ring;

  CW_DEVICE void init() {
    ring.init(kFeeders, kWalkers * kGroup);
    task_ring.init(kFeeders, kWalkers * kGroup);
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

  CW_DEVICE void announce(const Spot& task) {
    pipe_.task_ring.wait_free(task_);
    if (is_first_feeder()) pipe_.tasks[pipe_.task_ring.slot(task_)] = task;
    pipe_.task_ring.fill(task_++);
  }

  /// An item starts with `count` images, and may have values and notes too.
  CW_DEVICE void send(const Piece* images, int count, const ChunkMap* values = nullptr,
                      const ChunkRows& rows = {}, int head = 0,
                      const Pipe::Notes* notes = nullptr) {
    const int slot = pipe_.ring.slot(item_);
    Barrier& landed = pipe_.ring.landing(item_);
    pipe_.ring.wait_free(item_);
    fetch(pipe_.items[slot], images, landed, count * sizeof(Tile));
    if (values) values->load(pipe_.items[slot][1], rows, head, 0, landed);
    if (notes) fetch(pipe_.notes[slot], notes, landed);
    report_loads(landed);
    ++item_;
  }

 private:
  Pipe& pipe_;
  int item_ = 0, task_ = 0;
};

/// A walker's end. Each sees every item, and skips those that are for another alone.
template <class T, class Pipe>
class Reader {
 public:
  CW_DEVICE explicit Reader(Pipe& pipe) : pipe_(pipe), walker_(group_index()) {}

  CW_DEVICE int walker() const { return walker_; }

  /// Calls f(Spot) for each of the block's tasks.
  template <class Function>
  CW_DEVICE void for_each_task(const Function& f) {
    for (int task = 0;; ++task) {
      pipe_.task_ring.wait_full(task);
      const Spot& party = pipe_.tasks[pipe_.task_ring.slot(task)];
      if (shuffle(party.tile, 0) < 0) return;
      f(party);
      pipe_.task_ring.release(task);
    }
  }

  /// Waits for the next item, and returns its name.
  CW_DEVICE int take() {
    pipe_.ring.wait_full(item_);
    return item_++;
  }

  /// For an item whose every read has gone into a product that has been waited for.
  CW_DEVICE void release(int item) { pipe_.ring.release(item); }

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

  CW_DEVICE auto& matrix(int item) { return pipe_.items[pipe_.ring.slot(item)]; }
  CW_DEVICE auto& vectors(int item) { return matrix(item)[0]; }
  CW_DEVICE auto& values(int item) { return as<T>(matrix(item)[1]); }
  CW_DEVICE const auto& notes(int item) { return pipe_.notes[pipe_.ring.slot(item)]; }

 private:
  Pipe& pipe_;
  int walker_;
  int item_ = 0;
};

}  // namespace chunkwise::kernels::path::CW_RUNG
