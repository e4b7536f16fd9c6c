// The cases of the course, and their judgement. host_main.cpp and gpu_main.cpp run the kernels.
#pragma once

#include <cstddef>
#include <functional>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "chunkwise/tensor.hpp"
#include "exercises/support/course.hpp"

namespace course {

struct Shape {
  int B, T, H;
};

/// A tensor between two margins. The margins, and a result, start as NaN.
struct Tensor {
  chunkwise::DType dtype;
  std::vector<std::int64_t> shape;
  bool is_input;
  std::size_t margin;  ///< In bytes.
  std::vector<std::byte> bytes;
};

/// Each tensor has the name that case files give it.
using Tensors = std::map<std::string, Tensor, std::less<>>;
using Views = std::map<std::string, chunkwise::View, std::less<>>;

/// What submit() was given.
struct Submission {
  std::string file;
  Task task;
  chunkwise::DType dtype;
  std::function<void(const Views&)> launch;
};

/// The submission whose file's path ends with `name`. Throws if there is none.
const Submission& find_submission(std::string_view name);

struct Case {
  const char* name;
  Shape shape;
  float lowest_g = -0.05f;
  float key_overlap = 0;  ///< The length of a part that all keys share, relative to the rest.
};

Tensors make_tensors(const Submission& submission, const Case& which);

/// A view of a tensor, where `bytes` holds its bytes or a copy of them.
chunkwise::View view_of(const Tensor& tensor, void* bytes, chunkwise::Device device);

/// Views of the tensors on the CPU.
Views views_of(Tensors& tensors);

/// Runs a submission's kernel, and leaves what it wrote in the tensors.
using Runner = std::function<void(const Submission&, Tensors&)>;

/// Prints the verdict on each case, up to the first that fails, and the diagnosis of that one.
bool check(const Submission& submission, const Runner& run);

}  // namespace course
