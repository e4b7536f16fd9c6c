// Looks for another reading of a case under which its results are right.
#pragma once

#include <optional>
#include <string>

#include "harness/judge/judge.hpp"

namespace chunkwise::harness {

// Each takes a case that did not pass, with the options and the report of that judgement.

/// A sentence that names the convention which explains the results, or at least the forward ones.
std::optional<std::string> explain_by_convention(const Case& c, const JudgeOptions& options,
                                                 const Report& report);

/// A sentence that names the finest precision at which the results would pass.
std::optional<std::string> explain_by_precision(const Case& c, const JudgeOptions& options,
                                                const Report& report);

}  // namespace chunkwise::harness
