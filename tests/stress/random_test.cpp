// Random sizes, strides, types, options and packing, with NaN around every buffer.
#include <doctest/doctest.h>

#include "tests/stress/configuration.hpp"
#include "tests/support/selection.hpp"

namespace chunkwise::tests {
namespace {

TEST_SUITE_BEGIN("random");

TEST_CASE("each random configuration agrees with the truth on every rung" * doctest::skip()) {
  const Selection& range = selection();
  for (std::int64_t i = range.first_configuration; i <= range.last_configuration; ++i) {
    const Configuration configuration(i);
    for (const Subject& s : subjects_in_every_type()) {
      if (!configuration.suits(s)) continue;
      INFO("repeat it with --no-skip --test-suite=random --configurations=", i,
           " --rung=", name_of(s.backend.rung));
      CHECK(configuration.is_right_on(s));
    }
  }
}

TEST_SUITE_END();

}  // namespace
}  // namespace chunkwise::tests
