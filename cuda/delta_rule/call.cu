// The delta rule's public calls: check the arguments, choose a rung, and run it.
#include "cuda/delta_rule/call.cuh"

#include "core/operators.hpp"

namespace chunkwise::kernels::delta_rule {
namespace {

Call make_call(const DeltaRuleArgs& args, core::Pass pass, const cuda::Options& options) {
  const core::Shape shape = core::validate(args, pass, Device::cuda);
  const Tokens beta = tokens_of(args.beta);
  const Tokens g = tokens_of(args.g);
  return {common_call(args, shape, options, nullptr, "which the delta rule does not have"),
          static_cast<bool>(args.g),
          args.use_qk_l2norm,
          beta,
          g,
          tokens_or_dense(args.dbeta, beta),
          tokens_or_dense(args.dg, g)};
}

Kernels<Call> kernels_for(const Call& call) {
  if (call.options.rung == cuda::Rung::recurrent) return recurrent_kernels();
  return call.options.rung == cuda::Rung::hopper ? hopper::chunked_kernels()
                                                 : portable::chunked_kernels();
}

}  // namespace

Call Call::some_heads(std::int64_t first, std::int64_t count) const {
  Call part = *this;
  part.shape.H = count;
  part.shape.HV = count * group();
  for (Tokens* keys : {&part.q, &part.k, &part.dq, &part.dk})
    *keys = keys->some_heads(first, count);
  for (Tokens* values :
       {&part.v, &part.beta, &part.g, &part.o, &part.d_o, &part.dv, &part.dbeta, &part.dg}) {
    *values = values->some_heads(first * group(), part.shape.HV);
  }
  for (States* states : {&part.h0, &part.ht, &part.dht, &part.dh0}) {
    *states = states->from_head(first * group());
  }
  return part;
}

}  // namespace chunkwise::kernels::delta_rule

namespace chunkwise::cuda {

using namespace kernels::delta_rule;

Plan plan(const DeltaRuleArgs& args, const Options& options) {
  const Call call = make_call(args, core::Pass::plan, options);
  return kernels_for(call).plan(call);
}

void forward(const DeltaRuleArgs& args, const Resources& resources, const Options& options) {
  const Call call = make_call(args, core::Pass::forward, options);
  run_pass(kernels_for(call).forward, call, resources);
}

void backward(const DeltaRuleArgs& args, const Resources& resources, const Options& options) {
  const Call call = make_call(args, core::Pass::backward, options);
  run_pass(kernels_for(call).backward, call, resources);
}

}  // namespace chunkwise::cuda
