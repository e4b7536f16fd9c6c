// IPLR's public calls: check the arguments, choose a rung, and run it.
#include "cuda/iplr/call.cuh"

#include "core/operators.hpp"

namespace chunkwise::kernels::iplr {
namespace {

Call make_call(const IplrArgs& args, core::Pass pass, const cuda::Options& options) {
  const core::Shape shape = core::validate(args, pass, Device::cuda);
  const Tokens a = tokens_of(args.a);
  return {common_call(args, shape, options, nullptr, "which IPLR does not have"), a,
          tokens_of(args.b), tokens_or_dense(args.da, a), tokens_or_dense(args.db, a)};
}

Kernels<Call> kernels_for(const Call& call) {
  if (call.options.rung == cuda::Rung::recurrent) return recurrent_kernels();
  return call.options.rung == cuda::Rung::hopper ? hopper::chunked_kernels()
                                                 : portable::chunked_kernels();
}

}  // namespace
}  // namespace chunkwise::kernels::iplr

namespace chunkwise::cuda {

using namespace kernels::iplr;

Plan plan(const IplrArgs& args, const Options& options) {
  const Call call = make_call(args, core::Pass::plan, options);
  return kernels_for(call).plan(call);
}

void forward(const IplrArgs& args, const Resources& resources, const Options& options) {
  const Call call = make_call(args, core::Pass::forward, options);
  run_pass(kernels_for(call).forward, call, resources);
}

void backward(const IplrArgs& args, const Resources& resources, const Options& options) {
  const Call call = make_call(args, core::Pass::backward, options);
  run_pass(kernels_for(call).backward, call, resources);
}

}  // namespace chunkwise::cuda
