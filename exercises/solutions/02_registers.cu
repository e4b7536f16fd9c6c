// Step 2: the state in registers. Read docs/course/02-registers.md.
//
// A block takes one head of one sequence. Four neighbouring lanes share a column of the state, and
// each keeps 32 of its rows in registers from the first token to the last.
#include <cstdint>

#include "exercises/support/course.hpp"

namespace {

using course::kDim;
using Problem = course::Problem<float>;

constexpr int kLanes = 4;             // Lanes that share a column.
constexpr int kRows = kDim / kLanes;  // Rows that each of them holds.
constexpr int kThreads = kDim * kLanes;

/// The sum of x over the four lanes of a column. Every one of the four gets the sum.
__device__ float sum_over_column(float x) {
  // Part 1: add the x of the other three lanes, with two shuffles.
  // BEGIN SOLUTION
  x += __shfl_xor_sync(0xffffffff, x, 1);
  x += __shfl_xor_sync(0xffffffff, x, 2);
  // END SOLUTION
  return x;
}

__global__ void __launch_bounds__(kThreads) recurrence(Problem p) {
  const int b = blockIdx.y;
  const int h = blockIdx.x;
  const int j = threadIdx.x / kLanes;
  const int first_row = threadIdx.x % kLanes * kRows;

  float S[kRows] = {};  // S[r] is entry (first_row + r, j) of the state.

  for (int t = 0; t < p.T; ++t) {
    const std::int64_t token = (std::int64_t{b} * p.T + t) * p.H + h;
    const float* q = p.q + token * kDim + first_row;  // q[r] and k[r] go with S[r].
    const float* k = p.k + token * kDim + first_row;
    const float v = p.v[token * kDim + j];
    const float beta = p.beta[token];
    const float decay = expf(p.g[token]);

    // Part 2: take the state through the token, and set `output` to entry j of S' q. (D1, D2, D3)
    float output = 0;
    // BEGIN SOLUTION
    float recalled = 0;
#pragma unroll
    for (int r = 0; r < kRows; ++r) recalled += S[r] * k[r];
    const float u = beta * (v - decay * sum_over_column(recalled));
#pragma unroll
    for (int r = 0; r < kRows; ++r) {
      S[r] = decay * S[r] + k[r] * u;
      output += S[r] * q[r];
    }
    output = sum_over_column(output);
    // END SOLUTION
    if (first_row == 0) p.o[token * kDim + j] = p.scale * output;
  }

  // Part 3: write this thread's entries of the final state. Entry (i, j) is ht[i * kDim + j].
  float* ht = p.ht + (std::int64_t{b} * p.H + h) * kDim * kDim;
  // BEGIN SOLUTION
#pragma unroll
  for (int r = 0; r < kRows; ++r) ht[(first_row + r) * kDim + j] = S[r];
  // END SOLUTION
}

void launch_kernel(const Problem& p) { recurrence<<<dim3(p.H, p.B), kThreads>>>(p); }

const bool submitted = course::submit(__FILE__, launch_kernel, {.ragged = true});

}  // namespace
