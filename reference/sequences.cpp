#include "reference/sequences.hpp"

#include <cstdint>

#include "chunkwise/tensor.hpp"
#include "core/checks.hpp"
#include "core/convert.hpp"

namespace chunkwise::reference {

Sequences::Sequences(const ConstView& cu_seqlens, std::int64_t T) : T_(T) {
  if (cu_seqlens) offsets_ = core::read_offsets(cu_seqlens);
}

Span Sequences::operator[](std::int64_t n) const {
  if (offsets_.empty()) return {.batch = n, .begin = 0, .length = T_};
  return {.batch = 0, .begin = offsets_[n], .length = offsets_[n + 1] - offsets_[n]};
}

void Sequences::zero_padding(const View& result) const {
  if (offsets_.empty() || !result) return;
  const std::int64_t dim = result.rank == 4 ? result.shape[3] : 1;
  const auto zero_token = [&](std::int64_t t) {
    for (std::int64_t h = 0; h < result.shape[2]; ++h) {
      const std::int64_t row = t * result.strides[1] + h * result.strides[2];
      for (std::int64_t i = 0; i < dim; ++i) core::store(result.dtype, result.data, row + i, 0);
    }
  };
  for (std::int64_t t = 0; t < offsets_.front(); ++t) zero_token(t);
  for (std::int64_t t = offsets_.back(); t < T_; ++t) zero_token(t);
}

}  // namespace chunkwise::reference
