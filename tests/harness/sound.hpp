// Cases with the results of a sound kernel, and small ways to spoil them.
#pragma once

#include "harness/cases/generate.hpp"
#include "harness/cases/parts.hpp"
#include "harness/judge/judge.hpp"

namespace chunkwise::tests {

using namespace harness;

/// The case with results that are rounded as a kernel's would be, in chunks that the judge's own
/// computations do not use.
inline Case soundly(Case c) {
  run_reference(c, sound_at(working_precision(c), {.chunk_size = 40}));
  return c;
}

/// Less what the operator does not have.
inline Case sound_case(const Operator& op, Recipe recipe) {
  if (!op.groups_heads()) recipe.sizes.HV = recipe.sizes.H;
  return soundly(generate(op, recipe));
}

inline Case sound_case(std::string_view op, const Recipe& recipe) {
  return sound_case(operator_named(op), recipe);
}

/// Multiplies elements [begin, end), by default all.
inline void multiply(Tensor& tensor, double factor, std::int64_t begin = 0, std::int64_t end = -1) {
  for (std::int64_t i = begin; i < (end < 0 ? tensor.size() : end); ++i) {
    tensor.set(i, tensor[i] * factor);
  }
}

/// Multiplies what one head has for one token.
inline void multiply_row(Case& c, const std::string& name, std::int64_t batch, std::int64_t token,
                         std::int64_t head, double factor) {
  const Rows rows = rows_of(*c.op->find(name), c[name].shape());
  const std::int64_t first = rows.first_element(rows.at(batch, token, head));
  multiply(c[name], factor, first, first + rows.width);
}

}  // namespace chunkwise::tests
