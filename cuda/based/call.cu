// Based's public calls: check the arguments, choose a form, and run it.
#include "cuda/based/call.cuh"

#include "core/operators.hpp"

namespace chunkwise::kernels::based {
namespace {

Call make_call(const BasedArgs& args, core::Pass pass, const cuda::Options& options) {
  const core::Shape shape = core::validate(args, pass, Device::cuda);
  const char* const not_chunked = shape.K > kChunkedK ? "which takes K up to 16" : nullptr;
  return {common_call(args, shape, options, not_chunked, why_not_parallel(args)), args.use_norm,
          tokens_of(args.z), tokens_of(args.dz)};
}

Kernels<Call> kernels_for(const Call& call) {
  const cuda::Options& options = call.options;
  if (options.rung == cuda::Rung::recurrent) return recurrent_kernels();
  if (options.rung == cuda::Rung::hopper) return hopper::kernels_in(options.form);
  return portable::kernels_in(options.form);
}

}  // namespace
}  // namespace chunkwise::kernels::based

namespace chunkwise::cuda {

using namespace kernels::based;

Plan plan(const BasedArgs& args, const Options& options) {
  const Call call = make_call(args, core::Pass::plan, options);
  return kernels_for(call).plan(call);
}

void forward(const BasedArgs& args, const Resources& resources, const Options& options) {
  const Call call = make_call(args, core::Pass::forward, options);
  run_pass(kernels_for(call).forward, call, resources);
}

void backward(const BasedArgs& args, const Resources& resources, const Options& options) {
  const Call call = make_call(args, core::Pass::backward, options);
  run_pass(kernels_for(call).backward, call, resources);
}

}  // namespace chunkwise::cuda
