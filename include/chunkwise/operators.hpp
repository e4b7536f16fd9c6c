/// @file
/// The list of operators. The overloads of cuda.hpp and reference.hpp are declared from it.
#pragma once

#include "chunkwise/based.hpp"
#include "chunkwise/delta_rule.hpp"
#include "chunkwise/iplr.hpp"
#include "chunkwise/path.hpp"
#include "chunkwise/retention.hpp"

/// Expands X(Args) for the argument struct of each operator that has a plan and two passes.
#define CHUNKWISE_OPERATORS(X) \
  X(DeltaRuleArgs)             \
  X(IplrArgs)                  \
  X(RetentionArgs)             \
  X(BasedArgs)                 \
  X(PathArgs)
