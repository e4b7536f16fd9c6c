// Runs the rows that Google Benchmark asks for, and keeps a table of them.
#pragma once

#include <benchmark/benchmark.h>

#include <optional>
#include <string>
#include <vector>

#include "bench/runner/batch.hpp"
#include "bench/runner/machine.hpp"

namespace chunkwise::bench {

class Runner {
 public:
  /// Registers a row for each workload's forward pass, and one for both passes. Only if
  /// every row will run, in order, is a workload loaded before its turn.
  Runner(Workloads workloads, std::optional<Ceilings> ceilings, bool runs_all);
  Runner(const Runner&) = delete;
  Runner& operator=(const Runner&) = delete;

  std::string table() const { return harness::tabulate(table_); }

  /// 0 if no row failed, 2 if a call was refused, and otherwise 1.
  int exit_status() const { return status_; }

 private:
  struct Task {
    std::string name;
    const Workload* workload;
    Passes passes;
    std::optional<Target> target;
  };

  void run(benchmark::State& state, const Task& task);
  void check_and_time(benchmark::State& state, const Task& task);
  void give_up(benchmark::State& state, const Task& task, const std::string& why);

  Workloads workloads_;
  std::optional<Ceilings> ceilings_;
  std::vector<Task> tasks_;
  bool runs_all_;
  Batch batch_;
  std::vector<harness::Row> table_{
      {"", "ms", "spread", "roofline", "H100 required", "worst error", "MiB", "kernel"}};
  int status_ = 0;
};

}  // namespace chunkwise::bench
