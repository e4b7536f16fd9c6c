// The entries of GLA, KDA, GDN-2 and DPLR: each checks its arguments, and chooses the kernels.
#include "cuda/channels/call.cuh"

namespace chunkwise::kernels {
namespace {

using channels::Rule;

void take(Tokens& input, Tokens& gradient, const ConstView& given, const View& given_gradient) {
  input = tokens_of(given);
  gradient = tokens_or_dense(given_gradient, input);
}

template <class Args>
ChosenKernels choose(Rule rule, const Args& args, core::Pass pass, const cuda::Options& options) {
  const core::Shape shape = core::validate(args, pass, Device::cuda);
  const FormLimits limits{.not_parallel = "which no operator with a decay for each channel has"};
  channels::Call call{common_call(args, shape, options, limits), rule};
  take(call.g, call.dg, args.g, args.dg);
  if constexpr (requires { args.a; }) take(call.a, call.da, args.a, args.da);
  if constexpr (requires { args.b; }) take(call.b, call.db, args.b, args.db);
  if constexpr (requires { args.w; }) take(call.w, call.dw, args.w, args.dw);
  if constexpr (requires { args.beta; }) {
    take(call.beta, call.dbeta, args.beta, args.dbeta);
    call.beta_activation = BetaActivation::of(args);
  }
  if constexpr (requires { args.A_log; }) {
    call.normalize = args.use_qk_l2norm;
    call.gate_activation = GateActivation::of(args);
    call.parameter_sums.dA_log = parameter_of(args.dA_log);
    call.parameter_sums.ddt_bias = parameter_of(args.ddt_bias);
  }
  return choose_rung<channels::recurrent_kernels, channels::portable::kernels_in,
                     channels::hopper::kernels_in>(call);
}

}  // namespace

ChosenKernels choose_kernels(const GlaArgs& args, core::Pass pass, const cuda::Options& options) {
  return choose(Rule::gla, args, pass, options);
}

ChosenKernels choose_kernels(const KdaArgs& args, core::Pass pass, const cuda::Options& options) {
  return choose(Rule::kda, args, pass, options);
}

ChosenKernels choose_kernels(const Gdn2Args& args, core::Pass pass, const cuda::Options& options) {
  return choose(Rule::gdn2, args, pass, options);
}

ChosenKernels choose_kernels(const DplrArgs& args, core::Pass pass, const cuda::Options& options) {
  return choose(Rule::dplr, args, pass, options);
}

}  // namespace chunkwise::kernels
