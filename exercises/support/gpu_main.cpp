// Runs an exercise on the GPU. If the results are right, it prints the time.
//
//     PROGRAM FILE SOLUTION [ARCHITECTURE]    ARCHITECTURE, such as 90, is the one that FILE needs
#include <cuda_runtime_api.h>

#include <algorithm>
#include <cstdio>
#include <memory>
#include <stdexcept>
#include <string>

#include "chunkwise/cuda.hpp"
#include "exercises/support/check.hpp"

namespace course {
namespace {

namespace cuda = chunkwise::cuda;

using Memory = std::shared_ptr<void>;
using Work = std::function<void()>;

constexpr int kSkipped = 77;

void require(cudaError_t status) {
  if (status == cudaSuccess) return;
  throw std::runtime_error(std::string("CUDA failed: ") + cudaGetErrorString(status));
}

Memory allocate(std::size_t bytes) {
  void* data = nullptr;
  require(cudaMalloc(&data, bytes));
  return {data, cudaFree};
}

/// Copies of the tensors, with their margins.
struct OnGpu {
  std::map<std::string, Memory, std::less<>> memory;
  Views views;

  explicit OnGpu(const Tensors& tensors) {
    for (const auto& [name, tensor] : tensors) {
      void* const copy = (memory[name] = allocate(tensor.bytes.size())).get();
      require(cudaMemcpy(copy, tensor.bytes.data(), tensor.bytes.size(), cudaMemcpyHostToDevice));
      views[name] = view_of(tensor, copy, chunkwise::Device::cuda);
    }
  }

  /// The view of that name, or an absent one.
  chunkwise::View operator[](const char* name) const {
    return views.contains(name) ? views.at(name) : chunkwise::View{};
  }
};

void run_on_gpu(const Submission& submission, Tensors& tensors) {
  const OnGpu gpu(tensors);
  submission.launch(gpu.views);
  require(cudaGetLastError());
  for (auto& [name, tensor] : tensors) {
    const void* const copy = gpu.memory.at(name).get();
    require(cudaMemcpy(tensor.bytes.data(), copy, tensor.bytes.size(), cudaMemcpyDeviceToHost));
  }
}

/// The median of nine calls, in milliseconds. The calls are queued back to back after one that is
/// not timed, so the GPU does not wait for the host.
double time_of(const Work& work) {
  constexpr int kRepeats = 9;
  cudaEvent_t events[kRepeats + 1];
  for (cudaEvent_t& event : events) require(cudaEventCreate(&event));
  for (cudaEvent_t event : events) {
    work();
    require(cudaEventRecord(event));
  }
  require(cudaDeviceSynchronize());
  float times[kRepeats];
  for (int i = 0; i < kRepeats; ++i) {
    require(cudaEventElapsedTime(&times[i], events[i], events[i + 1]));
  }
  for (cudaEvent_t event : events) require(cudaEventDestroy(event));
  std::ranges::sort(times);
  return times[kRepeats / 2];
}

template <class Args>
double time_of_library(const Args& args, bool backward) {
  const cuda::Plan plan = cuda::plan(args);
  const std::size_t bytes = backward ? plan.backward_workspace : plan.forward_workspace;
  const Memory workspace = allocate(bytes);
  const cuda::Resources resources{.workspace = {workspace.get(), bytes}};
  return time_of(
      [&] { backward ? cuda::backward(args, resources) : cuda::forward(args, resources); });
}

double time_of_library(const Task& task, const OnGpu& gpu) {
  const auto with_common = [&](auto args) {
    args.q = gpu["q"];
    args.k = gpu["k"];
    args.v = gpu["v"];
    args.o = gpu["o"];
    args.ht = gpu["ht"];
    return time_of_library(args, task.backward);
  };
  if (task.op == Operator::linear_attention) {
    return with_common(chunkwise::RetentionArgs{.log_decay = gpu["log_decay"]});
  }
  return with_common(chunkwise::DeltaRuleArgs{.beta = gpu["beta"],
                                              .g = gpu["g"],
                                              .d_o = gpu["do"],
                                              .dq = gpu["dq"],
                                              .dk = gpu["dk"],
                                              .dv = gpu["dv"],
                                              .dbeta = gpu["dbeta"]});
}

/// The time to move as many bytes as the inputs and the results have. A copy moves each byte twice.
double memory_floor(const Tensors& tensors) {
  std::size_t bytes = 0;
  for (const auto& [name, tensor] : tensors) {
    if (name != "workspace") bytes += tensor.bytes.size() - 2 * tensor.margin;
  }
  const Memory from = allocate(bytes / 2);
  const Memory to = allocate(bytes / 2);
  return time_of(
      [&] { require(cudaMemcpyAsync(to.get(), from.get(), bytes / 2, cudaMemcpyDeviceToDevice)); });
}

void print_times(const Submission& own, const Submission& solution) {
  constexpr Shape kShape{8, 4096, 16};
  const Tensors tensors = make_tensors(own, {"timing", kShape});
  const OnGpu gpu(tensors);
  std::printf("\nB=%d T=%d H=%d K=V=%d %s:\n", kShape.B, kShape.T, kShape.H, own.task.dim,
              std::string(chunkwise::name_of(own.dtype)).c_str());
  const auto print = [](const char* what, double ms) {
    std::printf("  %-18s%9.3f ms\n", what, ms);
  };
  print("your kernel", time_of([&] { own.launch(gpu.views); }));
  print("the solution", time_of([&] { solution.launch(gpu.views); }));
  print("the library", time_of_library(own.task, gpu));
  print("the memory floor", memory_floor(tensors));
}

int run(const char* file, const char* solution, int needed) {
  cudaDeviceProp card{};
  if (cudaGetDeviceProperties(&card, 0) != cudaSuccess) {
    std::puts("CUDA finds no GPU, so nothing is timed.");
    return kSkipped;
  }
  const int architecture = 10 * card.major + card.minor;
  if (architecture < 80 || (needed != 0 && architecture != needed)) {
    std::printf("This step does not run on sm_%d, so nothing is timed.\n", architecture);
    return kSkipped;
  }
  std::printf("%s, on the %s:\n", file, card.name);
  if (!check(find_submission(file), run_on_gpu)) return 1;
  print_times(find_submission(file), find_submission(solution));
  return 0;
}

}  // namespace
}  // namespace course

int main(int argc, char** argv) try {
  if (argc < 3) {
    std::fprintf(stderr, "usage: %s FILE SOLUTION [ARCHITECTURE]\n", argv[0]);
    return 2;
  }
  return course::run(argv[1], argv[2], argc > 3 ? std::stoi(argv[3]) : 0);
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 2;
}
