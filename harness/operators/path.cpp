// How PaTH and its decode step are tested. Here HV stands for HQ, the query heads.
#include <cmath>

#include "harness/cases/case.hpp"
#include "harness/cases/generate.hpp"
#include "harness/operators/traits.hpp"

namespace chunkwise::harness {
namespace {

constexpr double kLargestBeta = 2;
constexpr double kLeastOrdinaryDecay = 0.95;

/// Plain causal attention's count: each pair of tokens takes a product of K and one of V
/// multiply-adds. The gradient of a product is two more.
double flops(const Sizes& sizes, Pass pass) {
  const auto pairs = static_cast<double>(sizes.B * sizes.HV * sizes.T * (sizes.T + 1)) / 2;
  return (pass == Pass::forward ? 2 : 4) * pairs * static_cast<double>(sizes.K + sizes.V);
}

/// Each cached key is moved, with two products of K multiply-adds. Then each of its query heads
/// takes a product of K and one of V.
double step_flops(const Sizes& sizes, Pass /*pass*/) {
  const auto [B, L, H, HQ, K, V] = sizes;
  return static_cast<double>(B * L * (4 * H * K + 2 * HQ * (K + V)));
}

/// A row of `g_cache` is a sum of log-decays, so it is not positive.
void draw_step_inputs(const Recipe& recipe, Tensors& tensors) {
  if (!tensors.contains("g_cache")) return;
  draw_normal(recipe, tensors, "g_cache", 1);
  Tensor& sums = tensors.at("g_cache");
  for (std::int64_t i = 0; i < sums.size(); ++i) sums.set(i, -std::abs(sums[i]));
}

}  // namespace

template <>
Traits traits_of<PathArgs>(const core::Schema& /*schema*/) {
  return {
      .typical = {.B = 2, .T = 1100, .H = 2, .HV = 4, .K = 128, .V = 128},
      .flops = flops,
      .ordinary_beta = kLargestBeta,
      .least_ordinary_decay = kLeastOrdinaryDecay,
      .decode_step = "path_decode",
  };
}

template <>
Traits traits_of<PathDecodeArgs>(const core::Schema& /*schema*/) {
  return {
      .typical = {.B = 2, .T = 1100, .H = 2, .HV = 4, .K = 128, .V = 128},
      .flops = step_flops,
      .draw_inputs = draw_step_inputs,
      .ordinary_beta = kLargestBeta,
      .least_ordinary_decay = kLeastOrdinaryDecay,
  };
}

}  // namespace chunkwise::harness
