// From a trial that fails to a small and plain one that still does.
#pragma once

#include <functional>

#include "harness/cases/suite.hpp"

namespace chunkwise::harness {

/// Takes one step at a time, each to a simpler trial that `fails`, until there is none. The last
/// trial of which `fails` was true is the answer. Head sizes that `kernel` gives stay as they are.
Trial shrink(Trial failing, const SuiteOptions& kernel,
             const std::function<bool(const Trial&)>& fails);

}  // namespace chunkwise::harness
