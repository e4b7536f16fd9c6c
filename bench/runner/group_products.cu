// With wgmma, which alone reaches the full rate of sm_90.
#include "bench/runner/products.cuh"
#include "cuda/tile/products.cuh"

namespace chunkwise::bench {
namespace {

struct ByGroups {
  struct Shared {
    SharedTile<bf16> right;
  };

  CW_DEVICE static void prepare(Shared& shared, const Operand<bf16>& factor) {
    if (group_index() == 0) store(shared.right, factor);
    fence_async();
    sync_block();
  }

  template <int kSums>
  CW_DEVICE static void multiply(Accumulator (&sums)[kSums], const Operand<bf16>& factor,
                                 const Shared& shared) {
    unrolled<kSums>([&](int i) { multiply_add(sums[i], factor, shared.right); });
    wait_for(sums);
  }
};

}  // namespace

double start_group_products(int multiprocessors, float* sink, void* stream) {
  return Products<ByGroups>::start(multiprocessors, sink, stream);
}

}  // namespace chunkwise::bench
