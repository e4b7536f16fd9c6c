// Retention's public calls: check the arguments, choose a form, and run it.
#include "cuda/retention/call.cuh"

#include "core/operators.hpp"

namespace chunkwise::kernels::retention {
namespace {

Call make_call(const RetentionArgs& args, core::Pass pass, const cuda::Options& options) {
  const core::Shape shape = core::validate(args, pass, Device::cuda);
  const Decays decays{static_cast<const float*>(args.log_decay.data), args.log_decay.strides[0],
                      !args.log_decay};
  return {common_call(args, shape, options, nullptr, why_not_parallel(args)), decays,
          pass == core::Pass::backward ? Tokens{} : tokens_of(args.attn)};
}

Kernels<Call> kernels_for(const Call& call) {
  const cuda::Options& options = call.options;
  if (options.rung == cuda::Rung::recurrent) return recurrent_kernels();
  if (options.rung == cuda::Rung::hopper) return hopper::kernels_in(options.form);
  return portable::kernels_in(options.form);
}

}  // namespace
}  // namespace chunkwise::kernels::retention

namespace chunkwise::cuda {

using namespace kernels::retention;

Plan plan(const RetentionArgs& args, const Options& options) {
  const Call call = make_call(args, core::Pass::plan, options);
  return kernels_for(call).plan(call);
}

void forward(const RetentionArgs& args, const Resources& resources, const Options& options) {
  const Call call = make_call(args, core::Pass::forward, options);
  run_pass(kernels_for(call).forward, call, resources);
}

void backward(const RetentionArgs& args, const Resources& resources, const Options& options) {
  const Call call = make_call(args, core::Pass::backward, options);
  run_pass(kernels_for(call).backward, call, resources);
}

}  // namespace chunkwise::cuda
