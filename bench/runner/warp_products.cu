// With mma.sync, which every card from sm_80 on has.
#include "bench/runner/products.cuh"

namespace chunkwise::bench {
namespace {

struct ByWarps {
  struct Shared {};

  CW_DEVICE static void prepare(Shared& /*shared*/, const Operand<bf16>& /*factor*/) {}

  /// A warp's part of a product of tiles is 4 steps of 8 instructions.
  template <int kSums>
  CW_DEVICE static void multiply(Accumulator (&sums)[kSums], const Operand<bf16>& factor,
                                 const Shared& /*shared*/) {
    unrolled<4>([&](int step) {
      unrolled<8 * kSums>([&](int i) {
        warp_multiply_add<bf16>(&sums[i / 8].x[4 * (i % 8)], &factor.pair[4 * step],
                                &factor.pair[2 * (i % 8)]);
      });
    });
  }
};

}  // namespace

double start_warp_products(int multiprocessors, float* sink, void* stream) {
  return Products<ByWarps>::start(multiprocessors, sink, stream);
}

}  // namespace chunkwise::bench
