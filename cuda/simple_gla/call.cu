// Simple GLA's entry: checks the arguments, and chooses the kernels.
#include "cuda/simple_gla/call.cuh"

namespace chunkwise::kernels {

ChosenKernels choose_kernels(const SimpleGlaArgs& args, core::Pass pass,
                             const cuda::Options& options) {
  using namespace simple_gla;
  const core::Shape shape = core::validate(args, pass, Device::cuda);
  const Decay decay = Decay::of_tokens(args.g);
  const FormLimits limits{.not_parallel = "which simple GLA's kernels do not have"};
  const Call call{common_call(args, shape, options, limits), decay,
                  tokens_or_dense(args.dg, decay.g)};
  return choose_rung<recurrent_kernels, simple_gla::portable::kernels_in,
                     simple_gla::hopper::kernels_in>(call);
}

}  // namespace chunkwise::kernels
