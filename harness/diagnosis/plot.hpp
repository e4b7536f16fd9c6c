// Error against token, drawn in ASCII.
#pragma once

#include <string>

#include "harness/judge/judge.hpp"

namespace chunkwise::harness {

/// A bar for each run of tokens, as high as its worst row's error. The result must have tokens.
std::string plot(const Finding& finding, std::int64_t chunk_size);

}  // namespace chunkwise::harness
