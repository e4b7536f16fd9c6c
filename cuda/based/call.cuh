// A checked call of Based, and the forms that can run it.
#pragma once

#include "cuda/common/call.cuh"

namespace chunkwise::kernels::based {

/// The largest K of the chunked form, whose state must fit in registers.
inline constexpr int kChunkedK = 16;

/// BasedArgs as kernels see them.
struct Call : CommonCall {
  bool use_norm;
  Tokens z, dz;  ///< Without data if absent.
};

/// Which features of a vector x: the monomials of `factor` x, the squares times `square`. A query's
/// features and a key's have p as their dot product. (B2)
struct FeatureMap {
  float factor;
  float square;

  static FeatureMap of_keys() { return {1, 1}; }
  static FeatureMap of_queries(const Call& call) { return {call.scale(), 0.5f}; }
};

/// The row of a state that holds k[i] k[j], for i <= j.
constexpr int row_of_pair(int i, int j, int K) { return 1 + K + j * (j + 1) / 2 + i; }

Kernels<Call> recurrent_kernels();

namespace portable {
Kernels<Call> kernels_in(cuda::Form form);
}

namespace hopper {
Kernels<Call> kernels_in(cuda::Form form);
}

}  // namespace chunkwise::kernels::based
