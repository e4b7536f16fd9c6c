#include "harness/operators/retention.hpp"

#include <cmath>

#include "chunkwise/retention.hpp"
#include "harness/cases/case.hpp"
#include "harness/cases/generate.hpp"
#include "harness/operators/calls.hpp"

namespace chunkwise::harness {
namespace {

std::vector<TensorSpec> tensors() {
  using enum Axis;
  return with_gradients({
      {"q", Role::input, Kind::vector, {B, T, H, K}},
      {"k", Role::input, Kind::vector, {B, T, H, K}},
      {"v", Role::input, Kind::vector, {B, T, H, V}},
      {"log_decay", Role::input, Kind::head_decay, {H}},
      {"h0", Role::input, Kind::state, {N, H, K, V}},
      {"cu_seqlens", Role::input, Kind::offsets, {offsets}},
      {"o", Role::output, Kind::vector, {B, T, H, V}},
      {"ht", Role::output, Kind::state, {N, H, K, V}},
      {"attn", Role::output, Kind::map, {B, H, T, T}},
  });
}

void draw_inputs(const Recipe& recipe, Tensors& tensors) {
  draw_keys(recipe, tensors, /*unit_length=*/false);
  if (tensors.contains("log_decay")) draw_head_decays(recipe, tensors, "log_decay");
}

/// A token updates the state and reads it: two products of K x V multiply-adds. The gradient of a
/// product is two more.
double flops(const Sizes& sizes, Pass pass) {
  const auto product = static_cast<double>(2 * sizes.B * sizes.T * sizes.H * sizes.K * sizes.V);
  return (pass == Pass::forward ? 2 : 4) * product;
}

std::vector<std::string> warnings(const Case& c) {
  if (!c.has("log_decay") || all_within(c["log_decay"], -HUGE_VAL, 0)) return {};
  return {"log_decay is positive in places, but it is the logarithm of a decay"};
}

RetentionArgs args_of(const Call& call) {
  auto args = common_args<RetentionArgs>(call);
  args.log_decay = call["log_decay"];
  args.attn = call["attn"];
  return args;
}

}  // namespace

Operator retention() {
  return {
      .name = "retention",
      .tensors = tensors(),
      .flags = {"state_v_first"},
      .kernels = {.max_K = 512,
                  .max_V = 512,
                  .max_chunked_K = 512,
                  .has_parallel_form = true,
                  .saves_states = false},
      .typical = {.B = 2, .T = 1000, .H = 4, .HV = 4, .K = 128, .V = 128},
      .draw_inputs = draw_inputs,
      .flops = flops,
      .cancels = [](const Case&, std::string_view) { return false; },
      .warnings = warnings,
      .cheap_form = [](const Case&) { return reference::Form::chunked; },
      .run_reference = run_reference_with<args_of>,
      .plan_cuda = plan_cuda_with<args_of>,
      .run_cuda = run_cuda_with<args_of>,
  };
}

}  // namespace chunkwise::harness
