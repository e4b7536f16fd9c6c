// The public plan(), forward() and backward() of every operator.
#include "cuda/runtime/entry.hpp"

namespace chunkwise::cuda {
namespace {

/// Lays both passes out with no memory, to count the bytes that they would take.
Plan plan_of(const kernels::ChosenKernels& chosen) {
  kernels::Arenas forward;
  kernels::Arenas backward;
  chosen.forward(forward);
  chosen.backward(backward);
  return {.rung = chosen.options.rung,
          .kernel = std::string(name_of(chosen.options.rung)) + ", " + chosen.describe(),
          .forward_workspace = forward.workspace.used(),
          .backward_workspace = backward.workspace.used(),
          .saved = forward.saved.used(),
          .form = chosen.options.form};
}

}  // namespace

using core::Pass;
using kernels::choose_kernels;
using kernels::execute;

#define CW_DEFINE(Args)                                                                 \
  Plan plan(const Args& args, const Options& options) {                                 \
    return plan_of(choose_kernels(args, Pass::plan, options));                          \
  }                                                                                     \
  void forward(const Args& args, const Resources& resources, const Options& options) {  \
    execute(choose_kernels(args, Pass::forward, options).forward, resources);           \
  }                                                                                     \
  void backward(const Args& args, const Resources& resources, const Options& options) { \
    execute(choose_kernels(args, Pass::backward, options).backward, resources);         \
  }
CHUNKWISE_OPERATORS(CW_DEFINE)
#undef CW_DEFINE

}  // namespace chunkwise::cuda
