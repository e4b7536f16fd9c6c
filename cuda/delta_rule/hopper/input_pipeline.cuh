// The pipeline through which a chunk's inputs reach the tensor cores, in either sweep.
//
// A block's last warpgroup feeds it:
//
//     warp 0       one lane starts every load and store
//     warp 1       turns beta and g into Gates
//     warps 2, 3   forwards, take turns with warp 1; backwards, may normalize q and k
#pragma once

#include "cuda/delta_rule/chunked/gates.cuh"
#include "cuda/io/normalize.cuh"
#include "cuda/tile/pipeline.cuh"

namespace chunkwise::kernels::delta_rule::hopper {

inline constexpr int kCopyWarp = 0;
inline constexpr int kGateWarp = 1;

template <int kStages>
class InputPipeline : public Pipeline<kStages> {
 public:
  CW_DEVICE void init(int normalizers, int consumers) {
    Pipeline<kStages>::init(1 + kWarp + normalizers, consumers);
    raw_.init(1, 1);
  }

  CW_DEVICE void invalidate() {
    Pipeline<kStages>::invalidate();
    raw_.invalidate();
  }

  /// The barrier for the loads of q and k. If they are to be normalized, the normalizers wait on
  /// it.
  CW_DEVICE Barrier& key_barrier(int item, bool normalize) {
    return normalize ? raw_.full_barrier(item) : this->full_barrier(item);
  }

  /// The copying lane has started all the loads of an item.
  CW_DEVICE void loads_started(int item, bool normalize) {
    if (normalize) raw_.fill(item);
    this->fill(item);
  }

  /// Calls f(slot) once an item's q and k have loaded, and before it counts as full. Each
  /// normalizer does this.
  template <class Function>
  CW_DEVICE void while_raw(int item, const Function& f) {
    raw_.wait_full(item);
    f(this->slot(item));
    fence_async();
    this->fill(item);
  }

 private:
  Pipeline<kStages> raw_;
};

}  // namespace chunkwise::kernels::delta_rule::hopper
