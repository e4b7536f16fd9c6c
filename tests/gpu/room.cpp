#include "tests/gpu/room.hpp"

#include <sys/file.h>
#include <unistd.h>

#include <cerrno>
#include <filesystem>
#include <system_error>

#include "harness/support/text.hpp"
#include "tests/support/subject.hpp"

namespace chunkwise::tests {
namespace {

constexpr std::size_t kGiB = std::size_t{1} << 30U;

/// The lock ends with its holder, even in a crash.
std::shared_ptr<std::FILE> wait_for_turn() {
  const std::string path =
      std::filesystem::temp_directory_path() / concat("chunkwise-tests-", getuid(), ".lock");
  std::FILE* const file = std::fopen(path.c_str(), "a");
  if (!file) throw std::system_error(errno, std::generic_category(), "opening " + path);
  std::shared_ptr<std::FILE> lock(file, std::fclose);
  if (flock(fileno(file), LOCK_EX) == 0) return lock;
  throw std::system_error(errno, std::generic_category(), "locking " + path);
}

}  // namespace

Room::Room(std::size_t bytes, const std::string& what) {
  if (bytes < kGiB) return;
  lock_ = wait_for_turn();
  const std::size_t needed = bytes + 3 * kGiB;  // Smaller tests come and go meanwhile.
  const std::size_t free = gpu::free_memory();
  fits_ = needed <= free;
  if (fits_) return;
  report_skipped(concat(what, " needs ", needed / kGiB + 1, " GiB of GPU memory, and ", free / kGiB,
                        " are free"));
}

}  // namespace chunkwise::tests
