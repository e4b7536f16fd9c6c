// The sizes of a call.
#pragma once

#include <cstdint>

namespace chunkwise::core {

/// The sizes of a valid call.
struct Shape {
  std::int64_t B;   ///< Batch items.
  std::int64_t T;   ///< Tokens in each. For PaTH's decode step it is L, the rows in its caches.
  std::int64_t N;   ///< Sequences.
  std::int64_t H;   ///< Key heads.
  std::int64_t HV;  ///< Value heads, or PaTH's query heads: H, unless heads are grouped.
  std::int64_t K;   ///< Key size.
  std::int64_t V;   ///< Value size.
  double scale;     ///< With its default filled in.
};

}  // namespace chunkwise::core
