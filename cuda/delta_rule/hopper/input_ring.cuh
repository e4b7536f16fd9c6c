// The ring through which a chunk's inputs reach the tensor cores, in either sweep.
//
// A block's last warpgroup feeds it, and does no matrix work:
//
//     warp 0       one lane starts every load and store
//     warp 1       turns beta and g into Gates
//     warps 2, 3   normalize q and k, if the call asks for that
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

  /// All the work of warps 2 and 3. A stage has arrays of tiles called Q and K. If there are
  /// `norms`, one for each stage, it leaves them there.
  template <bool kQueries, class Stage>
  CW_DEVICE void normalize(Stage (&stages)[kStages], int items, Norms* norms = nullptr) {
    for (int item = 0; item < items; ++item) {
      const int slot = this->slot(item);
      raw_.wait_full(item);
#pragma unroll 1
      for (int i = warp_role() % 2; i < (kQueries ? 8 : 4); i += 2) {
        const int band = i % 4;
        const Pair r = normalize_band(i < 4 ? stages[slot].K : stages[slot].Q, band);
        if (norms && lane() % 4 == 0) {
          Vector& kept = i < 4 ? norms[slot].k : norms[slot].q;
          kept[16 * band + lane() / 4] = r.first;
          kept[16 * band + lane() / 4 + 8] = r.second;
        }
      }
      fence_async();
      this->fill(item);
    }
  }

 private:
  Ring<kStages> raw_;
};

}  // namespace chunkwise::kernels::delta_rule::hopper
