// One sequence of a million tokens, with every result judged. The head is small, since the
// reference must walk it all on one core.
#include <doctest/doctest.h>

#include "tests/support/subject.hpp"

namespace chunkwise::tests {
namespace {

/// Writes and decays are weak, so that a state lasts from one segment of a split into the next. The
/// default scale is a power of two here, and would hide the rounding of what it multiplies.
Recipe million_tokens() {
  return {.sizes = {.T = (1 << 20) + 37, .K = 16, .V = 24},
          .states = true,
          .settings = {.scale = 0.3},
          .regime = {.beta = {0, 0.01}, .gate = Gate::faint}};
}

TEST_SUITE_BEGIN("million");

// Each segment of a split starts afresh, so only this shows an error that grows along a sweep.
TEST_CASE("a million tokens are right in one sweep" * doctest::skip()) {
  for (const Subject& s : stateful_subjects()) {
    if (s.backend.is_parallel()) continue;
    CHECK(s.gets_right(million_tokens(), {.split_sequences = false}));
  }
}

TEST_CASE("a million tokens are right when split" * doctest::skip()) {
  for (const Subject& s : stateful_subjects()) {
    if (s.backend.reference || s.backend.is_by_token()) continue;
    CHECK(s.gets_right(million_tokens()));
  }
}

TEST_SUITE_END();

}  // namespace
}  // namespace chunkwise::tests
