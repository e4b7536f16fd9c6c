// The ring through which a chunk's inputs reach the tensor cores, in either sweep.
//
// A block's last warpgroup feeds it, and does no matrix work:
//
//     warp 0       one lane starts every load and store
//     warp 1       turns beta and g into Gates
//     warps 2, 3   normalize q and k, if the call asks for that and no one else does it
#pragma once

#include "cuda/common/normalize.cuh"
#include "cuda/delta_rule/chunked/gates.cuh"
#include "cuda/tile/ring.cuh"

namespace chunkwise::kernels::delta_rule::hopper {

inline constexpr int kCopyWarp = 0;
inline constexpr int kGateWarp = 1;

/// One number for each row of a chunk's q and k.
struct Norms {
  Vector q, k;
};

template <int kStages>
class InputRing : public Ring<kStages> {
 public:
  CW_DEVICE void init(int normalizers, int consumers) {
    Ring<kStages>::init(1 + kWarp + normalizers, consumers);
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

  /// Calls f(slot) between an item's q and k landing and its being full. Each normalizer does this.
  template <class Function>
  CW_DEVICE void while_raw(int item, const Function& f) {
    raw_.wait_full(item);
    f(this->slot(item));
    fence_async();
    this->fill(item);
  }

  /// All the work of warps 2 and 3. A stage has arrays of tiles called Q and K. If there are
  /// `norms`, one for each stage, it leaves each row's r there.
  template <bool kQueries, class Stage>
  CW_DEVICE void normalize(Stage (&stages)[kStages], int items, Norms* norms = nullptr) {
    const int row = thread_index() % kTile;
    for (int item = 0; item < items; ++item) {
      while_raw(item, [&](int slot) {
        const float r_k = normalize_row(stages[slot].K, row);
        const float r_q = kQueries ? normalize_row(stages[slot].Q, row) : 0;
        if (norms) norms[slot].k[row] = r_k;
        if (norms) norms[slot].q[row] = r_q;
      });
    }
  }

 private:
  Ring<kStages> raw_;
};

}  // namespace chunkwise::kernels::delta_rule::hopper
