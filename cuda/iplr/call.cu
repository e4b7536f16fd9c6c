// IPLR's entry: checks the arguments, and chooses the kernels.
#include "cuda/iplr/call.cuh"

namespace chunkwise::kernels {

ChosenKernels choose_kernels(const IplrArgs& args, core::Pass pass, const cuda::Options& options) {
  using namespace iplr;
  const core::Shape shape = core::validate(args, pass, Device::cuda);
  const Tokens a = tokens_of(args.a);
  const Call call{common_call(args, shape, options, {.not_parallel = "which IPLR does not have"}),
                  a, tokens_of(args.b), tokens_or_dense(args.da, a), tokens_or_dense(args.db, a)};
  return choose_rung<recurrent_kernels, iplr::portable::kernels_in, iplr::hopper::kernels_in>(call);
}

}  // namespace chunkwise::kernels
