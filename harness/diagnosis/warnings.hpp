// Inputs outside the ranges where accuracy is promised. They are computed, and not refused.
#pragma once

#include <string>
#include <vector>

#include "harness/cases/case.hpp"

namespace chunkwise::harness {

/// A sentence for each input that leaves the range of its meaning, and then the operator's own.
std::vector<std::string> warnings_about(const Case& c);

}  // namespace chunkwise::harness
