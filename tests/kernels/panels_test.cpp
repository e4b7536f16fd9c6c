// Simple GLA deals its states out to blocks in panels: see cuda/simple_gla/chunked/panels.cuh. The
// shared tests reach only some of the ways in which panels pair up.
#include <doctest/doctest.h>

#include <limits>

#include "harness/gpu/gpu_case.hpp"
#include "tests/support/subject.hpp"

namespace chunkwise::tests {
namespace {

std::vector<Subject> on_tensor_cores() {
  std::vector<Subject> found;
  for (const Subject& s : subjects_in_every_type()) {
    if (s.op.name == "simple_gla" && !s.backend.is_by_token()) found.push_back(s);
  }
  return found;
}

TEST_SUITE_BEGIN("panels");

TEST_CASE("simple GLA is right however its panels pair up, at either checkpoint level") {
  for (const Sizes& sizes : {
           Sizes{.T = 130, .H = 1, .HV = 4, .K = 128, .V = 64},  // Two heads in each block.
           Sizes{.T = 70, .H = 2, .HV = 6, .K = 24, .V = 40},    // Each group leaves one over.
           Sizes{.T = 70, .H = 1, .HV = 2, .K = 136, .V = 136},  // A block spans two wide heads.
       }) {
    for (const Subject& s : on_tensor_cores()) {
      for (const int level : {0, 1}) {
        CHECK(s.gets_right({.sizes = sizes, .states = true}, {.checkpoint_level = level}));
      }
    }
  }
}

TEST_CASE("two heads in one block keep their own gates across a split sequence") {
  const int T = small_or_large(800, 8192);
  for (const Subject& s : on_tensor_cores()) {
    Case c = s.make({.sizes = {.T = T, .H = 1, .HV = 2, .K = 16, .V = 16},
                     .states = true,
                     .regime = {.gate = Gate::faint}});
    c["g"].set(T + 1, -std::numeric_limits<double>::infinity());  // Half way along head 1.
    CHECK(is_right(s.run(c), s.precision()));
  }
}

TEST_CASE("at Mamba-2's shape a checkpoint holds the state and nothing more") {
  const Sizes sizes{.B = 8, .T = 4096, .H = 8, .HV = 64, .K = 128, .V = 64};
  const std::size_t states = sizes.B * (sizes.T / 64) * sizes.HV * sizes.K * sizes.V * 2;
  for (const Subject& s : on_tensor_cores()) {
    const cuda::Options options = s.cuda_options({.checkpoint_level = 0});
    CHECK(plan_for(s.op, sizes, DType::bfloat16, options).saved == states);
  }
}

TEST_SUITE_END();

}  // namespace
}  // namespace chunkwise::tests
