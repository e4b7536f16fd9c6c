#include "harness/cases/padding.hpp"

namespace chunkwise::harness {

bool has_padding(const Case& c) {
  const std::vector<std::int64_t> offsets = offsets_of(c);
  return !offsets.empty() && (offsets.front() > 0 || offsets.back() < sizes_of(c).T);
}

void fill_tokens(Case& c, const TensorSpec& spec, std::int64_t begin, std::int64_t end,
                 double value) {
  if (!spec.has_tokens() || !c.has(spec.name) || begin == end) return;
  Tensor& tensor = c[spec.name];
  const std::int64_t width = element_count({tensor.shape().begin() + 2, tensor.shape().end()});
  for (std::int64_t i = begin * width; i < end * width; ++i) tensor.set(i, value);
}

void fill_padding(Case& c, const TensorSpec& spec, double value) {
  const std::vector<std::int64_t> offsets = offsets_of(c);
  if (offsets.empty()) return;
  fill_tokens(c, spec, 0, offsets.front(), value);
  fill_tokens(c, spec, offsets.back(), sizes_of(c).T, value);
}

}  // namespace chunkwise::harness
