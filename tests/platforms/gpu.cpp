// The kernels on a real GPU as the subject.
#include "harness/gpu/gpu_case.hpp"
#include "tests/support/subject.hpp"

namespace chunkwise::tests {
namespace {

std::vector<Backend> backends_of_this_card() {
  const gpu::Inventory inventory = gpu::inventory();
  if (inventory.cards.empty()) {
    report_skipped("every test, as there is no GPU: " + inventory.why_none);
    return {};
  }
  std::vector<Backend> backends = cuda_backends();
  if (plan_for(operators().front(), operators().front().typical, DType::bfloat16).rung !=
      cuda::Rung::hopper) {
    report_skipped("the hopper rung, which needs an sm_90 GPU and a build for it");
    std::erase_if(backends, [](const Backend& b) { return b.rung == cuda::Rung::hopper; });
  }
  return backends;
}

}  // namespace

const Platform& platform() {
  static const Platform card{.backends = backends_of_this_card(), .is_slow = false, .trials = 10};
  return card;
}

}  // namespace chunkwise::tests
