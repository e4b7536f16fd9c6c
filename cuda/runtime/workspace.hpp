// Carves a caller's buffer into a call's temporaries.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>

namespace chunkwise::kernels {

constexpr std::int64_t divide_up(std::int64_t n, std::int64_t d) { return (n + d - 1) / d; }
constexpr std::int64_t round_up(std::int64_t n, std::int64_t d) { return divide_up(n, d) * d; }

/// `size` elements for each head and entry.
template <class T>
struct Table {
  T* data = nullptr;
  std::int64_t entries = 0;
  int size = 0;

  constexpr T* at(std::int64_t head, std::int64_t entry) const {
    return data + (head * entries + entry) * size;
  }

  constexpr std::size_t bytes(std::int64_t heads) const {
    return heads * entries * size * sizeof(T);
  }
};

/// Hands out consecutive parts of a buffer. With no buffer it only counts, so the code that lays a
/// workspace out is also the code that sizes it.
class Arena {
 public:
  static constexpr std::int64_t kAlignment = 256;

  Arena() = default;
  explicit Arena(void* buffer) : buffer_(static_cast<std::byte*>(buffer)) {}

  template <class T>
  T* take(std::int64_t count) {
    std::byte* const part = buffer_ ? buffer_ + used_ : nullptr;
    used_ += round_up(count * static_cast<std::int64_t>(sizeof(T)), kAlignment);
    return reinterpret_cast<T*>(part);
  }

  template <class T>
  Table<T> take_table(std::int64_t heads, std::int64_t entries, int size = 1) {
    return {take<T>(heads * entries * size), entries, size};
  }

  /// Takes at least what a copy of this arena has taken, for parts that are in use at other times.
  void cover(const Arena& copy) { used_ = copy.used_ > used_ ? copy.used_ : used_; }

  std::size_t used() const { return used_; }

 private:
  std::byte* buffer_ = nullptr;
  std::int64_t used_ = 0;
};

/// The two buffers that a caller lends.
struct Arenas {
  Arena workspace;
  Arena saved;
};

/// Launches the kernels of a pass whose memory has been laid out. Nothing is written until it is
/// called, so plan() prepares a pass and never calls this.
using Launches = std::function<void(void* stream)>;

/// Runs prepare(0, arenas) and then prepare(1, arenas) in the same workspace.
template <class Function>
Launches one_after_another(Arenas& arenas, const Function& prepare) {
  Arenas again = arenas;
  const Launches first = prepare(0, arenas);
  const Launches second = prepare(1, again);
  arenas.workspace.cover(again.workspace);
  return [=](void* stream) {
    first(stream);
    second(stream);
  };
}

}  // namespace chunkwise::kernels
