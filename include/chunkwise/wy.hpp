/// @file
/// The WY step as a call of its own, for those who check that stage of a kernel.
#pragma once

#include <cstdint>

#include "chunkwise/tensor.hpp"

namespace chunkwise {

/// Where to write the WY factors of every chunk of a batch. Each tensor is optional.
///
/// Each sequence is cut into chunks from its own first token, and its last chunk may be short. With
/// a chunk's tokens as rows, `strict_lower` the strictly lower triangle, G the running sum of g
/// inside the chunk, D_ij = exp(G_i - G_j) and `*` elementwise:
///
/// The delta rule, whose chunk writes U0 - W S:
///
///     T = (I + diag(beta) strict_lower(D * K K'))^-1
///     W = T diag(beta exp(G)) K    U0 = T diag(beta) V
///
/// IPLR, whose chunk writes U0 + W S along b:
///
///     T = (I - strict_lower(A B'))^-1
///     W = T A    U0 = T strict_lower(A K') V
///
/// A token's row of each factor is stored at that token. Rows before the first offset or past the
/// last get zeros. On the GPU each tensor has q's type or float32. For IPLR, HV is H.
struct WyFactors {
  std::int64_t chunk_size = 64;  ///< C: any from 1 on the CPU, and 16, 32 or 64 on the GPU.
  View t{};                      ///< T, [B, T, HV, C], with zeros above the diagonal.
  View w{};                      ///< W, [B, T, HV, K].
  View u{};                      ///< U0, [B, T, HV, V].
};

}  // namespace chunkwise
