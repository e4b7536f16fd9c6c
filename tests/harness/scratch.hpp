// Files for the tests that read and write them.
#pragma once

#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <functional>
#include <string>

#include "harness/files/case_file.hpp"
#include "harness/support/text.hpp"
#include "tests/support/claim.hpp"

namespace chunkwise::tests {

/// An empty folder that lasts for one test.
struct Scratch {
  Scratch() { std::filesystem::create_directories(folder); }
  ~Scratch() {
    std::error_code ignored;
    std::filesystem::remove_all(folder, ignored);
  }

  std::filesystem::path folder =
      std::filesystem::temp_directory_path() / concat("chunkwise-test-", getpid());
};

/// All that a safetensors file holds.
struct Contents {
  Tensors tensors;
  Metadata metadata;

  void rename(const std::string& from, const std::string& to) {
    tensors[to] = tensors.at(from);
    tensors.erase(from);
  }
};

/// One file in such a folder, which a test may save in any way, right or wrong.
struct ScratchFile : Scratch {
  Contents contents() const {
    SafetensorsReader file(path);
    Contents all{.tensors = {}, .metadata = file.metadata()};
    for (const auto& [name, entry] : file.entries()) all.tensors[name] = file.load(entry);
    return all;
  }

  /// Saves a case, after a change to what would be written.
  const ScratchFile& save(const Case& c, const std::function<void(Contents&)>& change = {}) const {
    write_case(path, c, IfExists::replace);
    Contents all = contents();
    if (change) change(all);
    write_safetensors(path, all.tensors, all.metadata, IfExists::replace);
    return *this;
  }

  const ScratchFile& save_bytes(const std::string& bytes) const {
    std::ofstream(path, std::ios::binary) << bytes;
    return *this;
  }

  /// Saves a header, and then so many bytes of zeros, which take no room on the disk.
  const ScratchFile& save_header(const std::string& header, std::uint64_t data_bytes = 16) const {
    const std::uint64_t length = header.size();
    save_bytes(std::string(reinterpret_cast<const char*>(&length), sizeof length) + header);
    std::filesystem::resize_file(path, sizeof length + length + data_bytes);
    return *this;
  }

  Claim is_unusable(const std::string& words, const ReadOptions& options = {}) const {
    return is_refused([&] { read_case(path, options); }, words);
  }

  std::filesystem::path path = folder / "case.safetensors";
};

/// That the text holds the words.
inline Claim says(const std::string& text, const std::string& words) {
  return {text.find(words) != std::string::npos, concat("no \"", words, "\" in:\n", text)};
}

}  // namespace chunkwise::tests
