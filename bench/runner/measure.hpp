// How a time is measured.
#pragma once

#include <functional>
#include <vector>

namespace chunkwise::bench {

struct Timing {
  double ms;      ///< The median.
  double spread;  ///< From the lower quartile to the upper, over the median.
  int calls;
};

/// Warms up, and then takes the usual number of calls, or fewer if they are slow. `time_each(n)`
/// makes n calls and returns the milliseconds of each.
Timing measure(const std::function<std::vector<double>(int)>& time_each);

}  // namespace chunkwise::bench
