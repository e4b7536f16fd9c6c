#include "bench/runner/loaded.hpp"

#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <future>
#include <map>
#include <stdexcept>

#include "harness/cases/parts.hpp"
#include "harness/gpu/gpu_case.hpp"
#include "harness/support/text.hpp"

namespace chunkwise::bench {
namespace {

using namespace harness;

/// A call of the operator table, on either device.
class LoadedCase : public Loaded {
 public:
  void wait() const override {
    for (const auto& report : reports_) report.wait();
  }

  Finding check(const Passes& passes) override {
    Report found;
    for (const auto& report : reports_) {
      for (const Finding& finding : report.get().findings) {
        const bool is_gradient = case_.op->find(finding.name)->role == Role::gradient;
        if (!is_gradient || passes.back() == Pass::backward) found.findings.push_back(finding);
      }
    }
    return found.worst();
  }

 protected:
  explicit LoadedCase(const Workload& workload) : case_(generate(*workload.op, workload.recipe)) {
    if (workload.decodes) {
      case_ = without(Pass::backward, std::move(case_));
      passes_.pop_back();
    }
    const Sizes sizes = sizes_of(case_);
    for (const Pass pass : passes_) {
      work_[pass] = {.tokens = static_cast<double>(sizes.B * (workload.decodes ? 1 : sizes.T)),
                     .flops = case_.op->flops(sizes, pass),
                     .bytes = bytes_moved(case_, pass)};
    }
  }

  Cost work(const Passes& passes) const {
    Cost cost{.tokens = work_.at(Pass::forward).tokens};
    for (const Pass pass : passes) {
      cost.flops += work_.at(pass).flops;
      cost.bytes += work_.at(pass).bytes;
    }
    return cost;
  }

  /// The first head of the first sequence and the last of the last: both ends of the memory, and
  /// with a decay, the weakest and the strongest.
  void start_judging() {
    const auto start = [&](std::int64_t sequence, std::int64_t head) {
      const auto judge_one = [](const Case& sample) { return judge(sample); };
      reports_.emplace_back(std::async(std::launch::async, judge_one,
                                       take_sequence(take_key_head(case_, head), sequence)));
    };
    start(0, 0);
    start(sequence_count(case_) - 1, sizes_of(case_).H - 1);
  }

  Case case_;
  Passes passes_{Pass::forward, Pass::backward};  ///< All that it has.

 private:
  std::map<Pass, Cost> work_;
  std::vector<std::shared_future<Report>> reports_;
};

class OnGpu : public LoadedCase {
 public:
  explicit OnGpu(const Workload& workload) : LoadedCase(workload), call_(case_, workload.options) {
    call_.run(passes_);
    call_.download(case_);
    start_judging();
    case_.tensors.clear();
  }

  Cost cost(const Passes& passes) const override {
    const cuda::Plan& plan = call_.plan();
    const std::size_t backward = passes.back() == Pass::backward ? plan.backward_workspace : 0;
    Cost cost = work(passes);
    cost.kernel = plan.kernel;
    cost.workspace = std::max(plan.forward_workspace, backward) + plan.saved;
    return cost;
  }

  std::vector<double> time(const Passes& passes, int calls) override {
    return gpu::time_each([&] { call_.run(passes); }, calls, call_.stream());
  }

 private:
  GpuCase call_;
};

class OnCpu final : public LoadedCase {
 public:
  OnCpu(const Workload& workload, reference::Form form) : LoadedCase(workload), form_(form) {
    time(passes_, 1);
    start_judging();
  }

  Cost cost(const Passes& passes) const override {
    Cost cost = work(passes);
    cost.kernel = "the reference in float32";
    return cost;
  }

  std::vector<double> time(const Passes& passes, int calls) override {
    using Clock = std::chrono::steady_clock;
    const Call call = call_of(case_);
    std::vector<double> times(calls);
    for (double& ms : times) {
      const Clock::time_point start = Clock::now();
      for (const Pass pass : passes) {
        case_.op->run_reference(call, pass, {.form = form_, .arithmetic = DType::float32});
      }
      ms = std::chrono::duration<double, std::milli>(Clock::now() - start).count();
    }
    return times;
  }

 private:
  reference::Form form_;
};

/// In floating point, since a user's shape may be absurd.
double tensor_bytes(const Workload& workload) {
  double total = 0;
  for (const auto& [name, shape] : shapes_of(*workload.op, workload.recipe)) {
    const bool is_vector = workload.op->find(name)->type == TypeRule::working;
    auto bytes = static_cast<double>(size_of(is_vector ? workload.recipe.dtype : DType::float32));
    for (const std::int64_t extent : shape) bytes *= static_cast<double>(extent);
    total += bytes;
  }
  return total;
}

std::string lack_of(const char* memory, double needed, double available) {
  constexpr double kGiB = 1 << 30;
  constexpr double kUsable = 0.9;
  if (needed <= kUsable * available) return "";
  return concat("it needs ", fixed(needed / kGiB, 1), " GiB of ", memory, " memory, of ",
                fixed(available / kGiB, 1));
}

/// The workload with the row that it runs. An operator with no state decodes by a step of its own.
Workload as_called(Workload workload) {
  if (workload.decodes && !workload.op->has_state()) {
    workload.op = &operator_named(workload.op->decode_step);
    workload.recipe.gated = false;
    workload.recipe.full_caches = true;
  }
  return workload;
}

}  // namespace

Need need_of(const Workload& listed) {
  const Workload workload = as_called(listed);
  const double tensors = tensor_bytes(workload);
  const auto host = static_cast<double>(sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE));
  const std::string lack = lack_of("host", tensors, host);
  if (!lack.empty() || workload.on_cpu) return {lack};

  cuda::Plan plan;
  try {
    plan = plan_for(*workload.op, workload.recipe.sizes, workload.recipe.dtype, workload.options);
  } catch (const std::invalid_argument& refusal) {
    const bool is_forced = workload.options.rung != cuda::Rung::automatic ||
                           workload.options.form != cuda::Form::automatic;
    if (is_forced) return {refusal.what()};
    throw;
  }
  const std::size_t backward = workload.decodes ? 0 : plan.backward_workspace;
  const auto scratch = static_cast<double>(std::max(plan.forward_workspace, backward) + plan.saved);
  const auto available = static_cast<double>(gpu::free_memory());
  return {lack_of("GPU", tensors + scratch, available), (tensors + scratch) / available};
}

std::unique_ptr<Loaded> load(const Workload& workload) {
  if (workload.on_cpu) return std::make_unique<OnCpu>(workload, *workload.on_cpu);
  return std::make_unique<OnGpu>(as_called(workload));
}

}  // namespace chunkwise::bench
