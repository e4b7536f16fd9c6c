// The list of operators. Whatever stands once for each of them is made from it.
#pragma once

#include "core/based.hpp"
#include "core/delta_rule.hpp"
#include "core/iplr.hpp"
#include "core/path.hpp"
#include "core/retention.hpp"

/// Expands X(Args) for the argument struct of each operator that has a plan and two passes.
#define CHUNKWISE_OPERATORS(X) \
  X(DeltaRuleArgs)             \
  X(IplrArgs)                  \
  X(RetentionArgs)             \
  X(BasedArgs)                 \
  X(PathArgs)
