// Which checks a test runs, and why it leaves the others out.
#pragma once

#include <string>
#include <vector>

#include "harness/callback/properties.hpp"

namespace chunkwise::harness {

struct Planned {
  Check check;
  std::string left_out{};  ///< The reason not to run it, or "".
};

/// What the options say that a kernel is built for.
SuiteOptions built_for(const verify::Options& options);

/// The suite and the properties, and after them the checks that other options would have added.
/// Throws std::invalid_argument at a bad suite, head size or pattern.
std::vector<Planned> plan(const Operator& op, const verify::Options& options);

/// Why no check had this tensor.
std::string why_untested(const TensorSpec& tensor, const verify::Options& options);

}  // namespace chunkwise::harness
