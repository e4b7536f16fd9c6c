// PaTH's entry: checks the arguments, and chooses the kernels.
#include "cuda/path/call.cuh"

namespace chunkwise::kernels {

ChosenKernels choose_kernels(const PathArgs& args, core::Pass pass, const cuda::Options& options) {
  using namespace path;
  const core::Shape shape = core::validate(args, pass, Device::cuda);
  check_blocks(shape.N * shape.HV);
  const Tokens w = tokens_of(args.w);
  const Tokens beta = tokens_of(args.beta);
  const Tokens g = tokens_of(args.g);
  const Call call{common_call(args, shape, options, {.not_parallel = "which PaTH does not have"}),
                  w,
                  beta,
                  g,
                  tokens_of(args.k_cache),
                  tokens_of(args.g_cache),
                  tokens_or_dense(args.dw, w),
                  tokens_or_dense(args.dbeta, beta),
                  tokens_or_dense(args.dg, g)};
  return choose_rung<recurrent_kernels, path::portable::kernels_in, path::hopper::kernels_in>(call);
}

}  // namespace chunkwise::kernels
