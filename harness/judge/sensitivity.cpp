#include "harness/judge/sensitivity.hpp"

#include "harness/cases/random.hpp"

namespace chunkwise::harness {

bool is_far_off(const Operator& op, const Finding& finding) {
  constexpr double kFarOff = 3;
  return op.find(finding.name)->role == Role::output && finding.error > kFarOff;
}

Case nearby(Case c, DType precision, int draw) {
  const double step = least_tolerance(precision);
  for (const TensorSpec& spec : c.op->tensors) {
    if (spec.type != TypeRule::working || spec.is_result() || !c.has(spec.name)) continue;
    const Random random(draw, spec.name);
    Tensor& tensor = c[spec.name];
    for (std::int64_t i = 0; i < tensor.size(); ++i) {
      tensor.set(i, tensor[i] * (1 + step * (2 * random.uniform(i) - 1)));
    }
  }
  return c;
}

}  // namespace chunkwise::harness
