// Step 3: chunks in shared memory. Read docs/course/03-chunks.md.
//
// This is linear attention: there is no beta and no gate. A block takes 32 columns of one head's
// state through the sequence, 16 tokens at a time.
#include <cstdint>

#include "exercises/support/course.hpp"

namespace {

using course::kDim;
using Problem = course::Problem<float>;

constexpr int kChunk = 16;
constexpr int kColumns = 32;
constexpr int kThreads = kChunk * kChunk;

/// The block's shared memory. The extra column of Q and K prevents bank conflicts.
struct Shared {
  float Q[kChunk][kDim + 1];
  float K[kChunk][kDim + 1];
  float V[kChunk][kColumns];
  float P[kChunk][kChunk];
  float S[kDim][kColumns];
};

/// Row t of the chunk starts at `first` + t `stride` in q, k, v and o.
struct Rows {
  std::int64_t first;
  int stride;
  int first_column;  ///< Of this block, in v and o.
};

__device__ void load_chunk(Shared& s, const Problem& p, Rows rows) {
  for (int e = threadIdx.x; e < kChunk * kDim; e += kThreads) {
    const int t = e / kDim;
    const int i = e % kDim;
    const std::int64_t row = rows.first + t * rows.stride;
    s.Q[t][i] = p.q[row + i];
    s.K[t][i] = p.k[row + i];
    if (i < kColumns) s.V[t][i] = p.v[row + rows.first_column + i];
  }
}

/// P = lower(Q K'). Each thread finds one entry.
__device__ void find_scores(Shared& s) {
  const int t = threadIdx.x / kChunk;
  const int m = threadIdx.x % kChunk;
  // Part 1: set s.P[t][m].
  // BEGIN SOLUTION
  float score = 0;
  for (int i = 0; i < kDim; ++i) score += s.Q[t][i] * s.K[m][i];
  s.P[t][m] = m <= t ? score : 0;
  // END SOLUTION
}

/// O = Q S + P V. (A4)
__device__ void write_output(const Shared& s, const Problem& p, Rows rows) {
  for (int e = threadIdx.x; e < kChunk * kColumns; e += kThreads) {
    const int t = e / kColumns;
    const int j = e % kColumns;
    float output = 0;
    for (int i = 0; i < kDim; ++i) output += s.Q[t][i] * s.S[i][j];
    for (int m = 0; m < kChunk; ++m) output += s.P[t][m] * s.V[m][j];
    p.o[rows.first + t * rows.stride + rows.first_column + j] = p.scale * output;
  }
}

/// S += K' V. (A5)
__device__ void update_state(Shared& s) {
  // Part 2: share the entries of s.S among the threads, as write_output() shares those of O.
  // BEGIN SOLUTION
  for (int e = threadIdx.x; e < kDim * kColumns; e += kThreads) {
    const int i = e / kColumns;
    const int j = e % kColumns;
    for (int t = 0; t < kChunk; ++t) s.S[i][j] += s.K[t][i] * s.V[t][j];
  }
  // END SOLUTION
}

__global__ void chunks(Problem p) {
  __shared__ Shared s;
  const int b = blockIdx.z;
  const int h = blockIdx.y;
  const int first_column = blockIdx.x * kColumns;
  for (int e = threadIdx.x; e < kDim * kColumns; e += kThreads) s.S[e / kColumns][e % kColumns] = 0;

  for (int t = 0; t < p.T; t += kChunk) {
    const Rows rows{((std::int64_t{b} * p.T + t) * p.H + h) * kDim, p.H * kDim, first_column};
    // Part 3: call the four functions above, with __syncthreads() wherever it is needed.
    // BEGIN SOLUTION
    load_chunk(s, p, rows);
    __syncthreads();  // Q, K and V are complete.
    find_scores(s);
    __syncthreads();  // P is complete.
    write_output(s, p, rows);
    __syncthreads();  // No thread still reads the old S.
    update_state(s);
    __syncthreads();  // No thread still reads K or V, and the new S is complete.
    // END SOLUTION
  }

  float* ht = p.ht + (std::int64_t{b} * p.H + h) * kDim * kDim + first_column;
  for (int e = threadIdx.x; e < kDim * kColumns; e += kThreads) {
    ht[e / kColumns * kDim + e % kColumns] = s.S[e / kColumns][e % kColumns];
  }
}

void launch_kernel(const Problem& p) { chunks<<<dim3(kDim / kColumns, p.H, p.B), kThreads>>>(p); }

const bool submitted =
    course::submit(__FILE__, launch_kernel, {.op = course::Operator::linear_attention});

}  // namespace
