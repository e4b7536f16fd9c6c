// The usual ways in which a correct kernel and a case file can mean different things.
#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "harness/cases/case.hpp"

namespace chunkwise::harness {

struct Convention {
  std::string words;  ///< They follow "The results match".

  /// Rewrites the case in our terms, for a kernel that follows the convention. It may drop results
  /// that have no meaning then.
  std::function<void(Case&)> translate;

  std::string general{};   ///< The words less this case's numbers, if they have any.
  bool is_fitted = false;  ///< Whether it was fitted to the results, so that no kernel means it.
  /// What it is about, if it is common enough to be tried together with those of other topics.
  std::string_view topic{};

  /// The same for every case that the convention applies to.
  const std::string& name() const { return general.empty() ? words : general; }
};

/// Those that would make a difference to the case. `gain` is the factor by which its `o` is nearest
/// to the truth's.
std::vector<Convention> conventions_for(const Case& c, double gain);

}  // namespace chunkwise::harness
