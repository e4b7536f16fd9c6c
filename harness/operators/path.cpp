#include "harness/operators/path.hpp"

#include <cmath>

#include "chunkwise/path.hpp"
#include "harness/cases/case.hpp"
#include "harness/cases/generate.hpp"
#include "harness/operators/calls.hpp"

namespace chunkwise::harness {
namespace {

/// HV stands for HQ, the query heads.
std::vector<TensorSpec> tensors() {
  using enum Axis;
  return with_gradients({
      {"q", Role::input, Kind::vector, {B, T, HV, K}},
      {"k", Role::input, Kind::vector, {B, T, H, K}},
      {"v", Role::input, Kind::vector, {B, T, H, V}},
      {"w", Role::input, Kind::direction, {B, T, H, K}},
      {"beta", Role::input, Kind::scalar, {B, T, H}},
      {"g", Role::input, Kind::log_decay, {B, T, HV}, /*only_if_gated=*/true},
      {"cu_seqlens", Role::input, Kind::offsets, {offsets}},
      {"o", Role::output, Kind::vector, {B, T, HV, V}},
      {"k_cache", Role::output, Kind::cache, {B, T, H, K}},
      {"g_cache", Role::output, Kind::cache, {B, T, HV}, /*only_if_gated=*/true},
  });
}

void draw_inputs(const Recipe& recipe, Tensors& tensors) {
  draw_directions(recipe, tensors, "w");
  draw_beta(recipe, tensors, "beta");
  if (tensors.contains("g")) draw_gate(recipe, tensors, "g", /*least_decay=*/0.95);
}

/// Plain causal attention's count: each pair of tokens takes a product of K and one of V
/// multiply-adds. The gradient of a product is two more.
double flops(const Sizes& sizes, Pass pass) {
  const auto pairs = static_cast<double>(sizes.B * sizes.HV * sizes.T * (sizes.T + 1)) / 2;
  return (pass == Pass::forward ? 2 : 4) * pairs * static_cast<double>(sizes.K + sizes.V);
}

bool has_unit_rows(const Tensor& tensor) {
  constexpr double kRounding = 0.02;
  const std::int64_t width = tensor.shape().back();
  for (std::int64_t row = 0; row < tensor.size(); row += width) {
    double squares = 0;
    for (std::int64_t i = row; i < row + width; ++i) squares += tensor[i] * tensor[i];
    if (std::abs(squares - 1) > kRounding) return false;
  }
  return true;
}

std::vector<std::string> warnings(const Case& c) {
  std::vector<std::string> found;
  if (!has_unit_rows(c["w"])) found.emplace_back("w is not of unit length in places");
  if (!all_within(c["beta"], 0, 2)) found.emplace_back("beta leaves [0, 2]");
  if (c.has("g") && !all_within(c["g"], -HUGE_VAL, 0)) {
    found.emplace_back("g is positive in places, but it is the logarithm of a decay");
  }
  return found;
}

PathArgs args_of(const Call& call) {
  return {
      .q = call["q"],
      .k = call["k"],
      .v = call["v"],
      .w = call["w"],
      .beta = call["beta"],
      .g = call["g"],
      .cu_seqlens = call["cu_seqlens"],
      .scale = call.settings.scale,
      .o = call["o"],
      .k_cache = call["k_cache"],
      .g_cache = call["g_cache"],
      .d_o = call["do"],
      .dq = call["dq"],
      .dk = call["dk"],
      .dv = call["dv"],
      .dw = call["dw"],
      .dbeta = call["dbeta"],
      .dg = call["dg"],
  };
}

/// A case may have g and leave dg out, but the backward pass needs somewhere to write it.
void run_reference_on(const Call& call, Pass pass, const reference::Options& options) {
  Call whole = call;
  Tensor unwanted;
  if (pass == Pass::backward && call["g"] && !call["dg"]) {
    unwanted = Tensor(DType::float64, shape_of(call["g"]));
    whole.views["dg"] = unwanted.view();
  }
  run_reference_with<args_of>(whole, pass, options);
}

}  // namespace

Operator path() {
  return {
      .name = "path",
      .tensors = tensors(),
      .flags = {},
      .kernels = {.max_K = 128,
                  .max_V = 128,
                  .max_chunked_K = 128,
                  .has_parallel_form = false,
                  .saves_states = false,
                  .saves_output = true},
      .typical = {.B = 2, .T = 1100, .H = 2, .HV = 4, .K = 128, .V = 128},
      .draw_inputs = draw_inputs,
      .flops = flops,
      .cancels = [](const Case&, std::string_view) { return false; },
      .warnings = warnings,
      .cheap_form = [](const Case&) { return reference::Form::chunked; },
      .run_reference = run_reference_on,
      .plan_cuda = plan_cuda_with<args_of>,
      .run_cuda = run_cuda_with<args_of>,
      .ordinary_beta = 2,
  };
}

}  // namespace chunkwise::harness
