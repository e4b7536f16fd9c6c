#include "harness/files/whole_file.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <stdexcept>
#include <system_error>

#include "harness/support/text.hpp"

namespace chunkwise::harness {
namespace {

namespace fs = std::filesystem;

/// A new file beside the target, which is removed unless it has taken the target's place.
class Draft {
 public:
  explicit Draft(const fs::path& target) : target_(target) {
    static std::atomic<int> drafts = 0;
    do {
      path_ = target.parent_path() / concat(".chunkwise-", getpid(), "-", drafts++, ".partial");
      descriptor_ = open(path_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
    } while (descriptor_ < 0 && errno == EEXIST);
    if (descriptor_ < 0) fail();
  }

  Draft(const Draft&) = delete;
  Draft& operator=(const Draft&) = delete;

  ~Draft() {
    close(descriptor_);
    unlink(path_.c_str());
  }

  void append(Bytes bytes) const {
    while (!bytes.empty()) {
      const ssize_t written = write(descriptor_, bytes.data(), bytes.size());
      if (written < 0 && errno != EINTR) fail();
      if (written > 0) bytes = bytes.subspan(written);
    }
  }

  /// A link, unlike a rename, fails if another process has just taken the name. Some file systems
  /// have no links.
  void publish(IfExists if_exists) const {
    if (fsync(descriptor_) != 0) fail();
    if (if_exists == IfExists::refuse && link(path_.c_str(), target_.c_str()) == 0) return;
    check_writable(target_, if_exists);
    if (rename(path_.c_str(), target_.c_str()) != 0) fail();
  }

 private:
  [[noreturn]] void fail() const {
    const std::string cause = std::generic_category().message(errno);
    throw std::runtime_error(concat("cannot write ", defused(target_), ": ", cause));
  }

  fs::path target_;
  fs::path path_;
  int descriptor_ = -1;
};

}  // namespace

void check_writable(const fs::path& path, IfExists if_exists) {
  std::error_code unknown;  // Then the write itself fails, and says why.
  const fs::file_status status = fs::symlink_status(path, unknown);
  if (!fs::exists(status)) return;
  if (!fs::is_regular_file(status)) {
    throw std::invalid_argument(defused(path) + " exists, and is not a regular file");
  }
  if (if_exists == IfExists::refuse) {
    throw std::invalid_argument(defused(path) + " exists; --force replaces it");
  }
}

void write_whole_file(const fs::path& path, const std::vector<Bytes>& pieces, IfExists if_exists) {
  check_writable(path, if_exists);
  const Draft draft(path);
  for (const Bytes piece : pieces) draft.append(piece);
  draft.publish(if_exists);
}

}  // namespace chunkwise::harness
