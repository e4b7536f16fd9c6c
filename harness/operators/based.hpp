// Based's row in the table of operators.
#pragma once

#include "harness/operators/operator.hpp"

namespace chunkwise::harness {

Operator based();

}  // namespace chunkwise::harness
