// The delta rule's rows in the table of operators.
#pragma once

#include "harness/operators/operator.hpp"

namespace chunkwise::harness {

Operator delta_rule();
Operator gated_delta_rule();

}  // namespace chunkwise::harness
