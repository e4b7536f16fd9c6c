// What an operator gives to the library's one plan(), forward() and backward().
#pragma once

#include <functional>
#include <string>

#include "chunkwise/cuda.hpp"
#include "core/operators.hpp"
#include "cuda/runtime/dispatch.hpp"

namespace chunkwise::kernels {

/// The kernels that will run a checked call.
struct ChosenKernels {
  cuda::Options options;                  ///< With the rung and the form filled in.
  std::function<std::string()> describe;  ///< The kernels in words, for Plan::kernel.
  Prepare forward, backward;
};

/// Checks the arguments for the given pass, and chooses the kernels. Each operator defines its own
/// overload, in its call.cu.
#define CW_DECLARE(Args) \
  ChosenKernels choose_kernels(const Args& args, core::Pass pass, const cuda::Options& options);
CHUNKWISE_OPERATORS(CW_DECLARE)
#undef CW_DECLARE

}  // namespace chunkwise::kernels
