// What each file of this folder defines: the traits of one operator.
#pragma once

#include "core/operators.hpp"
#include "harness/operators/operator.hpp"

namespace chunkwise::harness {

/// The traits of the operator with these arguments. `schema` tells its variants apart, if it has
/// more than one.
template <class Args>
Traits traits_of(const core::Schema& schema);

#define CHUNKWISE_DECLARE(Args) \
  template <>                   \
  Traits traits_of<Args>(const core::Schema& schema);
CHUNKWISE_CALLS(CHUNKWISE_DECLARE)
#undef CHUNKWISE_DECLARE

}  // namespace chunkwise::harness
