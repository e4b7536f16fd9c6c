// A turn at much of the GPU's memory. A user's test processes take their turns one at a time.
#pragma once

#include <cstddef>
#include <cstdio>
#include <memory>
#include <string>

namespace chunkwise::tests {

class Room {
 public:
  /// Waits for its turn, unless the bytes are few. If the card then lacks them, it reports `what`
  /// as skipped. The turn ends with this object, so allocate after it and free before.
  Room(std::size_t bytes, const std::string& what);

  /// Whether the bytes may be allocated.
  explicit operator bool() const { return fits_; }

 private:
  std::shared_ptr<std::FILE> lock_;
  bool fits_ = true;
};

}  // namespace chunkwise::tests
