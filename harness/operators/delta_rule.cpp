// How the delta rule is tested, plain and gated.
#include <algorithm>

#include "harness/cases/case.hpp"
#include "harness/cases/generate.hpp"
#include "harness/judge/rows.hpp"
#include "harness/operators/traits.hpp"

namespace chunkwise::harness {
namespace {

void draw_inputs(const Recipe& recipe, Tensors& tensors) {
  draw_keys(recipe, tensors, /*unit_length=*/!recipe.settings.use_qk_l2norm);
}

/// A token reads the state with k, updates it and reads it with q: three products of K x V
/// multiply-adds. The gradient of a product is two more.
double flops(const Sizes& sizes, Pass pass) {
  const auto product = static_cast<double>(2 * sizes.B * sizes.T * sizes.HV * sizes.K * sizes.V);
  return (pass == Pass::forward ? 3 : 6) * product;
}

/// Normalizing removes the part of a gradient that lies along the vector. At K = 1, nothing is
/// left.
bool cancels(const Case& c, std::string_view result) {
  return c.settings.use_qk_l2norm && sizes_of(c).K == 1 && (result == "dq" || result == "dk");
}

std::optional<std::string> own_warning(const Case& c) {
  constexpr double kUnitLengthAfterRounding = 1.01;
  if (c.settings.use_qk_l2norm) return std::nullopt;
  const RowValues lengths = row_norms(rows_of(*c.op->find("k"), c["k"].shape()), c["k"]);
  const auto is_long = [](double length) { return length > kUnitLengthAfterRounding; };
  if (std::ranges::none_of(lengths, is_long)) return std::nullopt;
  return "some keys are longer than 1, so the state may grow without bound";
}

}  // namespace

template <>
Traits traits_of<DeltaRuleArgs>(const core::Schema& schema) {
  return {
      .typical = {.B = 2, .T = 1000, .H = schema.gate() ? 2 : 4, .HV = 4, .K = 128, .V = 128},
      .flops = flops,
      .draw_inputs = draw_inputs,
      .cancels = cancels,
      .own_warning = own_warning,
  };
}

}  // namespace chunkwise::harness
