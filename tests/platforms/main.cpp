// The main() of every platform. It reads the selection, seeds the properties, and tells skipping
// from passing.
#define DOCTEST_CONFIG_IMPLEMENT
#include <doctest/doctest.h>

#include <cstdlib>
#include <iostream>
#include <set>
#include <stdexcept>

#include "harness/support/text.hpp"
#include "tests/support/selection.hpp"
#include "tests/support/subject.hpp"

namespace chunkwise::tests {
namespace {

constexpr int kUsageStatus = 2;
constexpr int kSkippedStatus = 77;  // CTest's SKIP_RETURN_CODE.
bool skipped = false;

void list_subjects() {
  std::set<std::string> lines;
  for (const Subject& s : subjects_in_every_type()) {
    lines.insert(concat(s.op.name, "/", name_of(s.backend.rung), "\n"));
  }
  for (const std::string& line : lines) std::cout << line;
}

int run(int argc, char** argv) {
  select_from({argv, argv + argc});
  if (platform().backends.empty()) return kSkippedStatus;
  if (subjects_in_every_type().empty()) {
    throw std::invalid_argument("no subject has that operator and rung; see --list-subjects");
  }
  if (selection().lists_subjects) {
    list_subjects();
    return 0;
  }
  if (selection().is_narrowed) skipped = false;  // It selects among the rungs that the card has.

  setenv("RC_PARAMS", concat("seed=1 max_success=", platform().trials).c_str(), /*replace=*/0);
  const int status = doctest::Context(argc, argv).run();
  return status == 0 && skipped ? kSkippedStatus : status;
}

}  // namespace

void report_skipped(const std::string& why) {
  std::cout << "SKIPPED: " << why << '\n';
  skipped = true;
}

}  // namespace chunkwise::tests

int main(int argc, char** argv) {
  std::cout << std::unitbuf;  // A run that is killed keeps what it has said.
  try {
    return chunkwise::tests::run(argc, argv);
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return chunkwise::tests::kUsageStatus;
  }
}
