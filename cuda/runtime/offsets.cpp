// The one call that reads `cu_seqlens` on the host.
#include <cstddef>
#include <vector>

#include "chunkwise/cuda.hpp"
#include "core/checks.hpp"
#include "cuda/tile/runtime.hpp"

namespace chunkwise::cuda {

void validate_offsets(const ConstView& cu_seqlens, std::int64_t tokens, void* stream) {
  core::check_offsets_view(cu_seqlens, Device::cuda);
  std::vector<std::byte> bytes(cu_seqlens.shape[0] * size_of(cu_seqlens.dtype));
  tile::copy_to_host(bytes.data(), cu_seqlens.data, bytes.size(), stream);
  const View copy = dense_view(bytes.data(), cu_seqlens.dtype, {cu_seqlens.shape[0]});
  core::check_offsets(core::read_offsets(copy), tokens);
}

}  // namespace chunkwise::cuda
