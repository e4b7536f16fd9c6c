#include "harness/operators/delta_rule.hpp"

#include <algorithm>
#include <cmath>

#include "chunkwise/delta_rule.hpp"
#include "harness/cases/case.hpp"
#include "harness/cases/generate.hpp"
#include "harness/operators/calls.hpp"

namespace chunkwise::harness {
namespace {

std::vector<TensorSpec> tensors(bool gated) {
  using enum Axis;
  std::vector<TensorSpec> specs{
      {"q", Role::input, Kind::vector, {B, T, H, K}},
      {"k", Role::input, Kind::vector, {B, T, H, K}},
      {"v", Role::input, Kind::vector, {B, T, HV, V}},
      {"beta", Role::input, Kind::scalar, {B, T, HV}},
      {"g", Role::input, Kind::log_decay, {B, T, HV}},
      {"h0", Role::input, Kind::state, {N, HV, K, V}},
      {"cu_seqlens", Role::input, Kind::offsets, {offsets}},
      {"o", Role::output, Kind::vector, {B, T, HV, V}},
      {"ht", Role::output, Kind::state, {N, HV, K, V}},
  };
  if (!gated) std::erase_if(specs, [](const TensorSpec& spec) { return spec.name == "g"; });
  return with_gradients(specs);
}

void draw_inputs(const Recipe& recipe, Tensors& tensors) {
  draw_keys(recipe, tensors, /*unit_length=*/!recipe.settings.use_qk_l2norm);
  draw_beta(recipe, tensors, "beta");
  if (tensors.contains("g")) draw_gate(recipe, tensors, "g");
}

/// A token reads the state with k, updates it and reads it with q: three products of K x V
/// multiply-adds. The gradient of a product is two more.
double flops(const Sizes& sizes, Pass pass) {
  const auto product = static_cast<double>(2 * sizes.B * sizes.T * sizes.HV * sizes.K * sizes.V);
  return (pass == Pass::forward ? 3 : 6) * product;
}

/// Normalizing removes the part of a gradient that lies along the vector. At K = 1 that is all of
/// it.
bool cancels(const Case& c, std::string_view result) {
  return c.settings.use_qk_l2norm && sizes_of(c).K == 1 && (result == "dq" || result == "dk");
}

double longest_row(const Tensor& tensor) {
  const std::int64_t width = tensor.shape().back();
  double most = 0;
  for (std::int64_t row = 0; row < tensor.size(); row += width) {
    double squares = 0;
    for (std::int64_t i = row; i < row + width; ++i) squares += tensor[i] * tensor[i];
    most = std::max(most, squares);
  }
  return std::sqrt(most);
}

std::vector<std::string> warnings(const Case& c) {
  constexpr double kUnitLengthAfterRounding = 1.01;
  std::vector<std::string> found;
  if (!all_within(c["beta"], 0, 2)) found.emplace_back("beta leaves [0, 2]");
  if (c.has("g") && !all_within(c["g"], -HUGE_VAL, 0)) {
    found.emplace_back("g is positive in places, but it is the logarithm of a decay");
  }
  if (!c.settings.use_qk_l2norm && longest_row(c["k"]) > kUnitLengthAfterRounding) {
    found.emplace_back("some keys are longer than 1, so the state may grow without bound");
  }
  return found;
}

DeltaRuleArgs args_of(const Call& call) {
  auto args = common_args<DeltaRuleArgs>(call);
  args.beta = call["beta"];
  args.g = call["g"];
  args.use_qk_l2norm = call.settings.use_qk_l2norm;
  args.dbeta = call["dbeta"];
  args.dg = call["dg"];
  return args;
}

}  // namespace

Operator delta_rule() {
  return {
      .name = "delta_rule",
      .tensors = tensors(/*gated=*/false),
      .flags = {"use_qk_l2norm", "state_v_first"},
      .kernels = {.max_K = 256,
                  .max_V = 512,
                  .max_chunked_K = 256,
                  .has_parallel_form = false,
                  .saves_states = true},
      .typical = {.B = 2, .T = 1000, .H = 4, .HV = 4, .K = 128, .V = 128},
      .draw_inputs = draw_inputs,
      .flops = flops,
      .cancels = cancels,
      .warnings = warnings,
      .cheap_form = [](const Case&) { return reference::Form::chunked; },
      .run_reference = run_reference_with<args_of>,
      .plan_cuda = plan_cuda_with<args_of>,
      .run_cuda = run_cuda_with<args_of>,
      .stages = stages_with<args_of>(),
  };
}

Operator gated_delta_rule() {
  Operator op = delta_rule();
  op.name = "gated_delta_rule";
  op.tensors = tensors(/*gated=*/true);
  op.typical.H = 2;
  return op;
}

}  // namespace chunkwise::harness
