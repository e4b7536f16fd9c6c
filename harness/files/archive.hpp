// What a file holds, whatever its format. Its tensors are described first and loaded only on
// request, so that every limit can be checked before any memory is spent.
#pragma once

#include <filesystem>
#include <functional>
#include <string>
#include <vector>

#include "harness/files/safetensors.hpp"

namespace chunkwise::harness {

struct Archive {
  ByName<Item> items;  ///< The tensors, and whatever else is neither text nor a number.
  Metadata metadata;   ///< The texts and the numbers.

  /// A member of a nested dict or list has its path for a key, such as "inputs.q" or "state.0".
  /// This has the innermost name in each such path: "q" or "state".
  ByName<std::string> inner_names;

  /// The item must have a dtype.
  std::function<Tensor(const std::string& key)> load;

  /// The part of a key that says what it holds: its inner name if it has one, or else all of it.
  std::string name_in(const std::string& key) const;
};

/// Describes a file, or throws std::invalid_argument.
using Opener = std::function<Archive(const std::filesystem::path&)>;

Archive open_safetensors(const std::filesystem::path& path);

/// The archive less these keys, and less all that is nested under them.
Archive without(const std::vector<std::string>& ignored, Archive archive);

}  // namespace chunkwise::harness
