// The bytes that a forward pass saves. PyTorch sees them as an output, and compares them between
// runs, so none may be left over from whatever used the shared memory before.
#include <doctest/doctest.h>

#include <algorithm>
#include <cstdint>
#include <vector>

#include "tests/support/cuda_call.hpp"
#include "tests/support/subject.hpp"

namespace chunkwise::tests {
namespace {

/// The kernels leave gaps in the buffer, so it starts as zeros.
std::vector<std::uint32_t> saved_by(CudaCall& call) {
  const cuda::Buffer saved = call.resources.at(Pass::forward).saved;
  std::vector<std::uint32_t> words(saved.bytes / sizeof(std::uint32_t));
  gpu::fill(saved.data, std::byte{0}, saved.bytes, call.stream.get());
  call.launch(Pass::forward);
  gpu::copy(saved.data, words.data(), saved.bytes, call.stream.get());
  return words;
}

TEST_SUITE_BEGIN("saved");

TEST_CASE("a forward pass saves nothing that it has not computed") {
  constexpr std::uint32_t kNeverWritten = 0xffffffff;  // In a workspace, and on the host double.
  for (const Subject& s : subjects_in_every_type()) {
    for (const int level : {0, cuda::kAutomaticLevel}) {
      for (const bool splits : {false, true}) {  // With splits, KDA prepares its chunks first.
        const How how{.checkpoint_level = level, .split_sequences = splits, .deterministic = true};
        const Recipe recipe = one_head(70);
        if (s.plan(recipe, how).saved == 0) continue;
        CudaCall call(s.make(recipe), s.cuda_options(how));
        INFO(s.op.name, " on ", s.backend.name, " at level ", level, ": ", call.plan.kernel);
        const std::vector<std::uint32_t> first = saved_by(call);
        CHECK(std::ranges::count(first, kNeverWritten) == 0);
        if (platform().is_slow) continue;
        call.launch(Pass::backward);  // It leaves other numbers in shared memory.
        CHECK((saved_by(call) == first));
      }
    }
  }
}

TEST_SUITE_END();

}  // namespace
}  // namespace chunkwise::tests
