// What the tests of this folder need of the device, which is a GPU or the host double.
#pragma once

#include <cstddef>
#include <vector>

#include "cuda/tile/rung.cuh"
#include "harness/gpu/runtime.hpp"

namespace chunkwise::tile::inline CW_RUNG {

namespace gpu = harness::gpu;

inline bool cannot_run() {
  const gpu::Inventory inventory = gpu::inventory();
  return inventory.cards.empty() || (kHopper && inventory.cards.front().architecture != 90);
}

/// A vector's copy on the device.
template <class Element>
class Lent {
 public:
  explicit Lent(const std::vector<Element>& host)
      : count_(host.size()), memory_(gpu::allocate(bytes())) {
    gpu::copy(host.data(), data(), bytes(), nullptr);
  }

  Element* data() const { return static_cast<Element*>(memory_.get()); }

  std::vector<Element> back() const {
    std::vector<Element> host(count_);
    gpu::copy(data(), host.data(), bytes(), nullptr);
    return host;
  }

 private:
  std::size_t bytes() const { return count_ * sizeof(Element); }

  std::size_t count_;
  gpu::Memory memory_;
};

}  // namespace chunkwise::tile::inline CW_RUNG
