// The usual ways in which a correct kernel and a case file can mean different things.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "harness/cases/case.hpp"

namespace chunkwise::harness {

struct Convention {
  std::string words;  ///< They follow "The results match".

  /// Rewrites the case in our terms, for a kernel that follows the convention. It may drop results
  /// that have no meaning then.
  std::function<void(Case&)> translate;
};

/// Those that would make a difference to the case. `gain` is the factor by which its `o` is nearest
/// to the truth's.
std::vector<Convention> conventions_for(const Case& c, double gain);

}  // namespace chunkwise::harness
