// Relative errors against float64 in one part of a result, for tests with fixed bounds. A norm over
// the whole tensor would let a large head or token hide the others.
#pragma once

#include <cstdint>
#include <string_view>

#include "harness/judge/truth.hpp"

namespace chunkwise::tests {

/// In tokens [begin, end) of a result that is [B, T, heads, ...].
double error_in_tokens(const harness::Case& c, const harness::Truth& truth, std::string_view name,
                       std::int64_t begin, std::int64_t end);

/// In one of its heads.
double error_in_head(const harness::Case& c, const harness::Truth& truth, std::string_view name,
                     std::int64_t head);

}  // namespace chunkwise::tests
