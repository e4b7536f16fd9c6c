#include "bench/runner/runner.hpp"

#include <algorithm>
#include <exception>
#include <iostream>
#include <stdexcept>
#include <utility>

#include "bench/runner/measure.hpp"

namespace chunkwise::bench {
namespace {

using namespace harness;

std::string percent(double share) { return fixed(100 * share, 1) + "%"; }

benchmark::UserCounters counters_of(const Sizes& sizes, const Cost& cost, const Timing& timing) {
  const double seconds = timing.ms / 1000;
  const auto count = [](auto number) { return static_cast<double>(number); };
  return {{"B", count(sizes.B)},
          {"T", count(sizes.T)},
          {"H", count(sizes.H)},
          {"HV", count(sizes.HV)},
          {"K", count(sizes.K)},
          {"V", count(sizes.V)},
          {"calls", count(timing.calls)},
          {"spread", timing.spread},
          {"workspace_bytes", count(cost.workspace)},
          {"tokens_per_second", cost.tokens / seconds},
          {"flops_per_second", cost.flops / seconds},
          {"bytes_per_second", cost.bytes / seconds}};
}

}  // namespace

Runner::Runner(Workloads workloads, std::optional<Ceilings> ceilings, bool runs_all)
    : workloads_(std::move(workloads)), ceilings_(ceilings), runs_all_(runs_all) {
  for (const Workload& w : workloads_) {
    tasks_.push_back({w.name + "/forward", &w, {Pass::forward}, w.forward});
    if (w.decodes) continue;
    tasks_.push_back({w.name + "/forward_backward", &w, {Pass::forward, Pass::backward}, w.both});
  }
  for (const Task& task : tasks_) {
    const auto row = [this, &task](benchmark::State& state) { run(state, task); };
    benchmark::RegisterBenchmark(task.name.c_str(), row)
        ->Iterations(1)
        ->UseManualTime()
        ->Unit(benchmark::kMillisecond);
  }
}

void Runner::run(benchmark::State& state, const Task& task) {
  std::cerr << '[' << &task - tasks_.data() + 1 << '/' << tasks_.size() << "] " << task.name
            << '\n';
  try {
    if (!batch_.has(*task.workload)) {
      batch_ = {};  // The next is measured against the memory that this frees.
      const std::span rest = std::span(workloads_).subspan(task.workload - workloads_.data());
      batch_ = Batch(runs_all_ ? rest : rest.first(1));
    }
    if (const std::string& why = batch_.why_skipped(*task.workload); !why.empty()) {
      give_up(state, task, "skipped: " + why);
      return;
    }
    check_and_time(state, task);
  } catch (const std::exception& failure) {
    give_up(state, task, concat("FAILED: ", failure.what()));
    status_ = std::max(status_, dynamic_cast<const std::invalid_argument*>(&failure) ? 2 : 1);
  }
}

void Runner::check_and_time(benchmark::State& state, const Task& task) {
  Loaded& loaded = batch_.loaded(*task.workload);
  const Finding worst = loaded.check(task.passes);
  if (worst.verdict != Verdict::pass) {
    throw std::runtime_error(concat(worst.name, " is off by ", scientific(worst.error)));
  }
  const Timing timing = measure([&](int calls) { return loaded.time(task.passes, calls); });
  const Cost cost = loaded.cost(task.passes);

  while (state.KeepRunning()) state.SetIterationTime(timing.ms / 1000);
  state.SetLabel(cost.kernel);
  state.counters = counters_of(task.workload->recipe.sizes, cost, timing);
  state.counters["error"] = worst.error;
  std::string roofline;
  std::string required;
  if (ceilings_) {
    const double share = ceilings_->least_seconds(cost.bytes, cost.flops) * 1000 / timing.ms;
    state.counters["roofline_share"] = share;
    roofline = percent(share);
  }
  if (const auto& target = task.target) {
    state.counters["required_ms"] = target->required_ms;
    state.counters["goal_ms"] = target->goal_ms;
    required =
        fixed(target->required_ms, 2) + (timing.ms <= target->required_ms ? " met" : " over");
  }
  table_.push_back({task.name, fixed(timing.ms, 3), percent(timing.spread), roofline, required,
                    concat(scientific(worst.error), " ", worst.name), concat(cost.workspace >> 20U),
                    cost.kernel});
}

void Runner::give_up(benchmark::State& state, const Task& task, const std::string& why) {
  state.SkipWithError(why.c_str());
  table_.push_back({task.name, "", "", "", "", "", "", why});
}

}  // namespace chunkwise::bench
