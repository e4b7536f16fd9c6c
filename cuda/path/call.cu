// PaTH's public calls: check the arguments, choose a rung, and run it.
#include "cuda/path/call.cuh"

#include "core/operators.hpp"

namespace chunkwise::kernels::path {
namespace {

Call make_call(const PathArgs& args, core::Pass pass, const cuda::Options& options) {
  const core::Shape shape = core::validate(args, pass, Device::cuda);
  check_blocks(shape.N * shape.HV);
  const Tokens w = tokens_of(args.w);
  const Tokens beta = tokens_of(args.beta);
  const Tokens g = tokens_of(args.g);
  return {common_call(args, shape, options, nullptr, "which PaTH does not have"),
          w,
          beta,
          g,
          tokens_of(args.k_cache),
          tokens_of(args.g_cache),
          tokens_or_dense(args.dw, w),
          tokens_or_dense(args.dbeta, beta),
          tokens_or_dense(args.dg, g)};
}

Kernels<Call> kernels_for(const Call& call) {
  if (call.options.rung == cuda::Rung::recurrent) return recurrent_kernels();
  return call.options.rung == cuda::Rung::hopper ? hopper::chunked_kernels()
                                                 : portable::chunked_kernels();
}

}  // namespace
}  // namespace chunkwise::kernels::path

namespace chunkwise::cuda {

using namespace kernels::path;

Plan plan(const PathArgs& args, const Options& options) {
  const Call call = make_call(args, core::Pass::plan, options);
  return kernels_for(call).plan(call);
}

void forward(const PathArgs& args, const Resources& resources, const Options& options) {
  const Call call = make_call(args, core::Pass::forward, options);
  run_pass(kernels_for(call).forward, call, resources);
}

void backward(const PathArgs& args, const Resources& resources, const Options& options) {
  const Call call = make_call(args, core::Pass::backward, options);
  run_pass(kernels_for(call).backward, call, resources);
}

}  // namespace chunkwise::cuda
