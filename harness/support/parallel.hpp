// A loop over all cores, for filling large tensors.
#pragma once

#include <algorithm>
#include <cstdint>
#include <future>
#include <thread>
#include <vector>

namespace chunkwise::harness {

/// Calls work(begin, end) on ranges that together cover [0, count). A thread gets at least `grain`
/// items, so small jobs start none.
template <class Work>
void parallel_ranges(std::int64_t count, std::int64_t grain, const Work& work) {
  static const std::int64_t cores = std::max(1U, std::thread::hardware_concurrency());
  const std::int64_t parts = std::clamp<std::int64_t>(count / grain, 1, cores);
  std::vector<std::future<void>> helpers;  // Each waits for its thread when it is destroyed.
  for (std::int64_t i = 1; i < parts; ++i) {
    helpers.push_back(
        std::async(std::launch::async, work, count * i / parts, count * (i + 1) / parts));
  }
  work(0, count / parts);
  for (std::future<void>& helper : helpers) helper.get();
}

}  // namespace chunkwise::harness
