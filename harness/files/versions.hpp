// The versions of the case-file format. docs/case-files.md says what each has.
#pragma once

#include "harness/cases/case.hpp"

namespace chunkwise::harness {

/// The newest version that is read.
inline constexpr int kCaseFileVersion = 2;

/// The first version that has the operator.
int version_of(const Operator& op);

/// The first version that can hold the case. It is written as that, so older programs can read it.
int version_of(const Case& c);

}  // namespace chunkwise::harness
