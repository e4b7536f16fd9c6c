// Retention's row in the table of operators.
#pragma once

#include "harness/operators/operator.hpp"

namespace chunkwise::harness {

Operator retention();

}  // namespace chunkwise::harness
