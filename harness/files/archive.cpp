#include "harness/files/archive.hpp"

#include <algorithm>
#include <memory>

namespace chunkwise::harness {

std::string Archive::name_in(const std::string& key) const {
  const auto inner = inner_names.find(key);
  return inner == inner_names.end() ? key : inner->second;
}

Archive open_safetensors(const std::filesystem::path& path) {
  const auto file = std::make_shared<SafetensorsReader>(path);
  return {.items = {file->entries().begin(), file->entries().end()},
          .metadata = file->metadata(),
          .inner_names = {},
          .load = [file](const std::string& key) { return file->load(file->entries().at(key)); }};
}

Archive without(const std::vector<std::string>& ignored, Archive archive) {
  const auto is_ignored = [&](const auto& member) {
    const std::string& key = member.first;
    return std::ranges::any_of(ignored, [&](const std::string& outer) {
      return key == outer || (archive.inner_names.contains(key) && key.starts_with(outer + "."));
    });
  };
  std::erase_if(archive.items, is_ignored);
  std::erase_if(archive.metadata, is_ignored);
  return archive;
}

}  // namespace chunkwise::harness
