#include "bench/runner/measure.hpp"

#include <algorithm>
#include <chrono>
#include <thread>

#include "harness/gpu/gpu_case.hpp"

namespace chunkwise::bench {
namespace {

/// A card at its power limit lowers its clock, and would still be slow for the next row.
void rest_after(double busy_ms) {
  constexpr double kLongestMs = 200;
  std::this_thread::sleep_for(
      std::chrono::duration<double, std::milli>(std::min(4 * busy_ms, kLongestMs)));
}

}  // namespace

Timing measure(const std::function<std::vector<double>(int)>& time_each) {
  constexpr double kPatienceMs = 1000;
  constexpr double kFewestCalls = 3;
  const double affordable = kPatienceMs / time_each(1).front();
  const auto calls = static_cast<int>(
      std::clamp(affordable, kFewestCalls, static_cast<double>(harness::kTimedCalls)));
  if (calls == harness::kTimedCalls) time_each(harness::kWarmUpCalls);

  std::vector<double> times = time_each(calls);
  std::ranges::sort(times);
  const double median = times[calls / 2];
  rest_after(median * calls);
  return {median, (times[calls - 1 - calls / 4] - times[calls / 4]) / median, calls};
}

}  // namespace chunkwise::bench
