// Step 1: the recurrence as a kernel. Read docs/course/01-recurrence.md.
//
// A block takes one head of one sequence. Thread j takes column j of the state, which is in global
// memory. Columns never mix, so no thread waits for another.
#include <cstdint>

#include "exercises/support/course.hpp"

namespace {

using course::kDim;
using Problem = course::Problem<float>;

__global__ void recurrence(Problem p) {
  const int b = blockIdx.y;
  const int h = blockIdx.x;
  const int j = threadIdx.x;

  // Entry (i, j) of this head's state is S[i * kDim + j].
  float* S = p.ht + (std::int64_t{b} * p.H + h) * kDim * kDim;
  for (int i = 0; i < kDim; ++i) S[i * kDim + j] = 0;

  for (int t = 0; t < p.T; ++t) {
    const std::int64_t token = (std::int64_t{b} * p.T + t) * p.H + h;
    const float* q = p.q + token * kDim;
    const float* k = p.k + token * kDim;
    const float* v = p.v + token * kDim;
    float* o = p.o + token * kDim;
    const float beta = p.beta[token];
    const float decay = expf(p.g[token]);

    // Part 1: set u to entry j of the correction. (D1)
    float u = 0;
    // BEGIN SOLUTION
    float recalled = 0;
    for (int i = 0; i < kDim; ++i) recalled += S[i * kDim + j] * k[i];
    u = beta * (v[j] - decay * recalled);
    // END SOLUTION

    // Part 2: update column j of the state, and write o[j]. (D2, D3)
    // BEGIN SOLUTION
    float output = 0;
    for (int i = 0; i < kDim; ++i) {
      S[i * kDim + j] = decay * S[i * kDim + j] + k[i] * u;
      output += S[i * kDim + j] * q[i];
    }
    o[j] = p.scale * output;
    // END SOLUTION
  }
}

void launch_kernel(const Problem& p) {
  // Part 3: launch a block for each head of each sequence, with a thread for each column.
  // BEGIN SOLUTION
  recurrence<<<dim3(p.H, p.B), kDim>>>(p);
  // END SOLUTION
}

const bool submitted = course::submit(__FILE__, launch_kernel, {.ragged = true});

}  // namespace
