#include "harness/operators/iplr.hpp"

#include <cmath>

#include "chunkwise/iplr.hpp"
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
      {"a", Role::input, Kind::vector, {B, T, H, K}},
      {"b", Role::input, Kind::vector, {B, T, H, K}},
      {"h0", Role::input, Kind::state, {N, H, K, V}},
      {"cu_seqlens", Role::input, Kind::offsets, {offsets}},
      {"o", Role::output, Kind::vector, {B, T, H, V}},
      {"ht", Role::output, Kind::state, {N, H, K, V}},
  });
}

void draw_inputs(const Recipe& recipe, Tensors& tensors) {
  draw_keys(recipe, tensors, /*unit_length=*/false);
  draw_low_rank(recipe, tensors);
}

/// A token reads the state with a, updates it along b and along k, and reads it with q: four
/// products of K x V multiply-adds. The gradient of a product is two more.
double flops(const Sizes& sizes, Pass pass) {
  const auto product = static_cast<double>(2 * sizes.B * sizes.T * sizes.H * sizes.K * sizes.V);
  return (pass == Pass::forward ? 4 : 8) * product;
}

/// A step multiplies the direction b by 1 + a'b.
std::vector<std::string> warnings(const Case& c) {
  constexpr double kOneAfterRounding = 1.02;
  const Tensor& a = c["a"];
  const Tensor& b = c["b"];
  const std::int64_t K = a.shape().back();
  for (std::int64_t row = 0; row < a.size(); row += K) {
    double eigenvalue = 1;
    for (std::int64_t i = row; i < row + K; ++i) eigenvalue += a[i] * b[i];
    if (std::abs(eigenvalue) > kOneAfterRounding) {
      return {"a'b leaves [-2, 0], so the state may grow without bound"};
    }
  }
  return {};
}

IplrArgs args_of(const Call& call) {
  auto args = common_args<IplrArgs>(call);
  args.a = call["a"];
  args.b = call["b"];
  args.da = call["da"];
  args.db = call["db"];
  return args;
}

}  // namespace

Operator iplr() {
  return {
      .name = "iplr",
      .tensors = tensors(),
      .flags = {"state_v_first"},
      .kernels = {.max_K = 256,
                  .max_V = 512,
                  .max_chunked_K = 256,
                  .has_parallel_form = false,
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
      .stages = stages_with<args_of>(),
  };
}

}  // namespace chunkwise::harness
