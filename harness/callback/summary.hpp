// The outcome of a test, in words.
#pragma once

#include <string>
#include <string_view>

#include "chunkwise/verify.hpp"

namespace chunkwise::harness {

/// Each cause with its diagnosis, then the other checks by reason, and last a line of counts.
std::string summary_of(std::string_view op, const verify::Outcome& outcome);

}  // namespace chunkwise::harness
