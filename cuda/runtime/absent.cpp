// The cuda:: calls of a build without the kernels. Programs still link, and are told why they fail.
#include <stdexcept>

#include "chunkwise/cuda.hpp"

namespace chunkwise::cuda {
namespace {

[[noreturn]] void refuse() {
  throw std::runtime_error(
      "chunkwise was built without its CUDA kernels: configure it with -DCHUNKWISE_CUDA=ON");
}

}  // namespace

// NOLINTBEGIN(readability-named-parameter): none is read.
Plan plan(const DeltaRuleArgs&, const Options&) { refuse(); }
void forward(const DeltaRuleArgs&, const Resources&, const Options&) { refuse(); }
void backward(const DeltaRuleArgs&, const Resources&, const Options&) { refuse(); }
void wy_factors(const DeltaRuleArgs&, const WyFactors&, void*) { refuse(); }

Plan plan(const IplrArgs&, const Options&) { refuse(); }
void forward(const IplrArgs&, const Resources&, const Options&) { refuse(); }
void backward(const IplrArgs&, const Resources&, const Options&) { refuse(); }
void wy_factors(const IplrArgs&, const WyFactors&, void*) { refuse(); }

Plan plan(const RetentionArgs&, const Options&) { refuse(); }
void forward(const RetentionArgs&, const Resources&, const Options&) { refuse(); }
void backward(const RetentionArgs&, const Resources&, const Options&) { refuse(); }

Plan plan(const BasedArgs&, const Options&) { refuse(); }
void forward(const BasedArgs&, const Resources&, const Options&) { refuse(); }
void backward(const BasedArgs&, const Resources&, const Options&) { refuse(); }

Plan plan(const PathArgs&, const Options&) { refuse(); }
void forward(const PathArgs&, const Resources&, const Options&) { refuse(); }
void backward(const PathArgs&, const Resources&, const Options&) { refuse(); }
std::size_t decode_workspace(const PathDecodeArgs&) { refuse(); }
void decode(const PathDecodeArgs&, const Resources&) { refuse(); }

void validate_offsets(const ConstView&, std::int64_t, void*) { refuse(); }
// NOLINTEND(readability-named-parameter)

}  // namespace chunkwise::cuda
