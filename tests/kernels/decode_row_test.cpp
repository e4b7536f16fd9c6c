// The decode steps through their rows, as `chunkwise check` and the benchmark run them.
#include <doctest/doctest.h>

#include "harness/gpu/gpu_case.hpp"
#include "tests/support/subject.hpp"

namespace chunkwise::tests {
namespace {

TEST_CASE("a decode step's row updates its caches in place on the GPU") {
  for (const bool gated : {false, true}) {
    Case c =
        generate(operator_named("path_decode"),
                 {.sizes = {.B = 3, .T = 9, .H = 1, .HV = 2, .K = 16, .V = 8}, .gated = gated});
    const GpuCase on_gpu(c);
    on_gpu.run(passes_of(c));
    on_gpu.download(c);
    CHECK(is_right(c, DType::float32));
  }
}

}  // namespace
}  // namespace chunkwise::tests
