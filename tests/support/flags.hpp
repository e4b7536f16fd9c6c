// The settings that are on or off, for tests that vary them all.
#pragma once

#include <string_view>
#include <variant>
#include <vector>

#include "core/settings.hpp"

namespace chunkwise::tests {

struct Flag {
  std::string_view name;
  bool core::Settings::* member;
};

inline std::vector<Flag> flags() {
  std::vector<Flag> found;
  for (const core::Setting& setting : core::kSettings) {
    if (!setting.is_flag()) continue;
    found.push_back({setting.name, std::get<bool core::Settings::*>(setting.member)});
  }
  return found;
}

}  // namespace chunkwise::tests
