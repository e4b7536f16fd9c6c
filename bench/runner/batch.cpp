#include "bench/runner/batch.hpp"

#include <algorithm>
#include <iostream>

namespace chunkwise::bench {

Batch::Batch(std::span<const Workload> workloads) {
  std::vector<const Workload*> chosen = choose(workloads);
  // The longest sequences take the longest to judge, so they start first.
  std::ranges::sort(chosen, std::greater(), [](const Workload* w) { return w->recipe.sizes.T; });
  for (const Workload* workload : chosen) {
    std::cerr << "Checking " << workload->name << '\n';
    try {
      members_[workload].loaded = load(*workload);
    } catch (const std::exception&) {
      members_[workload].failure = std::current_exception();
    }
  }
  for (const auto& [workload, member] : members_) {
    if (member.loaded) member.loaded->wait();
  }
}

Loaded& Batch::loaded(const Workload& workload) const {
  const Member& member = members_.at(&workload);
  if (member.failure) std::rethrow_exception(member.failure);
  return *member.loaded;
}

/// Makes the members, and returns those that can be loaded.
std::vector<const Workload*> Batch::choose(std::span<const Workload> workloads) {
  constexpr double kMostOfMemory = 0.6;
  std::vector<const Workload*> chosen;
  double share = 0;
  for (const Workload& workload : workloads) {
    Member member;
    try {
      member.need = need_of(workload);
    } catch (const std::exception&) {
      member.failure = std::current_exception();
    }
    if (!member.failure && member.need.why_skipped.empty()) {
      share += member.need.share;
      if (!chosen.empty() && share > kMostOfMemory) break;
      chosen.push_back(&workload);
    }
    members_[&workload] = std::move(member);
  }
  return chosen;
}

}  // namespace chunkwise::bench
