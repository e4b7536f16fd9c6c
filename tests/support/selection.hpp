// The flags that narrow a run, beside doctest's own. docs/testing.md describes them.
#pragma once

#include <cstdint>
#include <span>
#include <string>

namespace chunkwise::tests {

struct Selection {
  std::string op{};    ///< The one operator to test. If empty, all.
  std::string rung{};  ///< Likewise.
  std::int64_t first_configuration = 0;
  std::int64_t last_configuration = 999;
  bool is_narrowed = false;  ///< Whether a flag set any of the above.
  bool lists_subjects = false;
};

const Selection& selection();

/// Reads the selection from a command line. Throws std::invalid_argument if a value is malformed.
void select_from(std::span<char* const> arguments);

}  // namespace chunkwise::tests
