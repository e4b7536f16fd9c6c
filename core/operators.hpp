// The one place where a call is checked, for the reference and the kernels alike.
#pragma once

#include "chunkwise/operators.hpp"
#include "chunkwise/tensor.hpp"
#include "core/checks.hpp"
#include "core/shape.hpp"

/// Expands X(Args) for each call that has a schema: the operators, and then the decode steps that
/// have an argument struct of their own.
#define CHUNKWISE_CALLS(X) CHUNKWISE_OPERATORS(X) X(PathDecodeArgs)

namespace chunkwise::core {

/// Checks presence, devices, types, shapes, strides and limits against the call's schema, under the
/// rules of the backend on `device`. Indices on the CPU are checked too. Throws
/// std::invalid_argument.
#define CHUNKWISE_DECLARE(Args) Shape validate(const Args& args, Pass pass, Device device);
CHUNKWISE_CALLS(CHUNKWISE_DECLARE)
#undef CHUNKWISE_DECLARE

}  // namespace chunkwise::core
