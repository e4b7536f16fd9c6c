// The ring through which a chunk's inputs reach the tensor cores, in either sweep.
//
// A block's last warpgroup feeds it, and does no matrix work:
//
//     warp 0       one lane starts every load and store
//     warp 1       turns beta and g into Gates
//     warps 2, 3   normalize q and k, if the call asks for that, a row for each thread
#pragma once

#include "cuda/common/normalize.cuh"
#include "cuda/delta_rule/chunked/gates.cuh"
#include "cuda/tile/ring.cuh"

namespace chunkwise::kernels::delta_rule::hopper {

inline constexpr int kCopyWarp = 0;
inline constexpr int kGateWarp = 1;

template <int kStages>
class InputRing : public Ring<kStages> {
 public:
  CW_DEVICE void init(bool normalize, int consumers) {
    Ring<kStages>::init(1 + kWarp + (normalize ? kTile : 0), consumers);
    raw_.init(1, 1);
  }

  /// Where the loads of q and k report: to the normalizers if there are any.
  CW_DEVICE Barrier& key_landing(int item, bool normalize) {
    return normalize ? raw_.landing(item) : this->landing(item);
  }

  /// The copying lane has started all the loads of an item.
  CW_DEVICE void loads_started(int item, bool normalize) {
    if (normalize) raw_.fill(item);
    this->fill(item);
  }

  /// All the work of warps 2 and 3. A stage has arrays of tiles called Q and K.
  template <bool kQueries, class Stage>
  CW_DEVICE void normalize(Stage (&stages)[kStages], int items) {
    const int row = thread_index() % kTile;
    for (int item = 0; item < items; ++item) {
      raw_.wait_full(item);
      Stage& stage = stages[this->slot(item)];
      normalize_row(stage.K, row);
      if constexpr (kQueries) normalize_row(stage.Q, row);
      fence_async();
      this->fill(item);
    }
  }

 private:
  Ring<kStages> raw_;
};

}  // namespace chunkwise::kernels::delta_rule::hopper
