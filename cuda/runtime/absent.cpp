// Stands in for the kernels in a build without them. Programs still link, and are told why they
// fail.
#include <stdexcept>

#include "cuda/runtime/entry.hpp"

namespace chunkwise {
namespace {

[[noreturn]] void refuse() {
  throw std::runtime_error(
      "chunkwise was built without its CUDA kernels: configure it with -DCHUNKWISE_CUDA=ON");
}

}  // namespace

// NOLINTBEGIN(readability-named-parameter): none is read.
namespace kernels {

#define CW_REFUSE(Args) \
  ChosenKernels choose_kernels(const Args&, core::Pass, const cuda::Options&) { refuse(); }
CHUNKWISE_OPERATORS(CW_REFUSE)
#undef CW_REFUSE

}  // namespace kernels

namespace cuda {

void wy_factors(const DeltaRuleArgs&, const WyFactors&, void*) { refuse(); }
void wy_factors(const IplrArgs&, const WyFactors&, void*) { refuse(); }
std::size_t decode_workspace(const PathDecodeArgs&) { refuse(); }
void decode(const PathDecodeArgs&, const Resources&) { refuse(); }
void validate_offsets(const ConstView&, std::int64_t, void*) { refuse(); }

}  // namespace cuda
// NOLINTEND(readability-named-parameter)

}  // namespace chunkwise
