// How retention is tested.
#include "core/operators/retention.hpp"

#include "harness/cases/case.hpp"
#include "harness/cases/generate.hpp"
#include "harness/operators/traits.hpp"

namespace chunkwise::harness {
namespace {

void draw_inputs(const Recipe& recipe, Tensors& tensors) {
  draw_keys(recipe, tensors, /*unit_length=*/false);
}

/// A token updates the state and reads it: two products of K x V multiply-adds. The gradient of a
/// product is two more.
double flops(const Sizes& sizes, Pass pass) {
  const auto product = static_cast<double>(2 * sizes.B * sizes.T * sizes.H * sizes.K * sizes.V);
  return (pass == Pass::forward ? 2 : 4) * product;
}

}  // namespace

template <>
Traits traits_of<RetentionArgs>(const core::Schema& /*schema*/) {
  return {
      .typical = {.B = 2, .T = 1000, .H = 4, .HV = 4, .K = 128, .V = 128},
      .flops = flops,
      .draw_inputs = draw_inputs,
      .default_log_decay = core::retnet_log_decay,
  };
}

}  // namespace chunkwise::harness
