#include "tests/support/selection.hpp"

#include <sstream>
#include <stdexcept>
#include <string_view>

#include "harness/support/text.hpp"

namespace chunkwise::tests {
namespace {

Selection selected;

/// From "7" or "0-99".
void select_configurations(const std::string& range) {
  std::int64_t& first = selected.first_configuration;
  std::int64_t& last = selected.last_configuration;
  std::istringstream text(range);
  char dash = '-';
  text >> first;
  last = first;
  if (!text.eof()) text >> dash >> last;
  if (text && text.eof() && dash == '-' && first >= 0 && first <= last) return;
  throw std::invalid_argument(
      harness::concat("--configurations: expected N or FIRST-LAST, got \"", range, "\""));
}

}  // namespace

const Selection& selection() { return selected; }

void select_from(std::span<char* const> arguments) {
  for (const std::string_view argument : arguments) {
    const std::string value(argument.substr(argument.find('=') + 1));
    if (argument.starts_with("--operator=")) {
      selected.op = value;
    } else if (argument.starts_with("--rung=")) {
      selected.rung = value;
    } else if (argument.starts_with("--configurations=")) {
      select_configurations(value);
    } else {
      selected.lists_subjects = selected.lists_subjects || argument == "--list-subjects";
      continue;
    }
    selected.is_narrowed = true;
  }
}

}  // namespace chunkwise::tests
