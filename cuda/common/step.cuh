// A decode step, in float32. It does little but read the state and write it back, so the state goes
// straight between global memory and registers, and is on its way before anything else is asked
// for.
//
// A packed sequence may still have any number of tokens, and each then waits for its own inputs.
#pragma once

#include <cstdint>

#include "cuda/common/call.cuh"
#include "cuda/common/rows.cuh"
#include "cuda/common/window.cuh"
#include "cuda/tile/registers.cuh"

namespace chunkwise::kernels {

/// A thread's part of a state: one column, and of that one row in every kStripes. Vectors are read
/// from shared memory, where zeros pad them.
template <int kRows, int kStripes>
struct Stripe {
  float* sums;    ///< In shared memory, one for each thread.
  int width;      ///< The block's columns.
  int column;     ///< Within the block.
  int first_row;  ///< kStripes for a thread that is left over.
  float S[kRows];

  CW_DEVICE void load(const State& state, int first_column) {
    visit(state, first_column,
          [](float& x, const float* place, bool inside) { x = inside ? *place : 0.0f; });
  }

  CW_DEVICE void store(const State& state, int first_column) {
    visit(state, first_column, [](float x, float* place, bool inside) {
      if (inside) *place = x;
    });
  }

  CW_DEVICE void scale(float factor) {
    unrolled<kRows>([&](int i) { S[i] *= factor; });
  }

  /// S += x y', where y is this column's number.
  CW_DEVICE void write(const float* x, float y) {
    unrolled<kRows>([&](int i) { S[i] += x[first_row + kStripes * i] * y; });
  }

  /// This column's S'x. The whole block calls it.
  CW_DEVICE float read(const float* x) const {
    float halves[2] = {};
    unrolled<kRows>([&](int i) { halves[i % 2] += x[first_row + kStripes * i] * S[i]; });
    sync_block();  // The last sums have been read.
    if (first_row < kStripes) sums[first_row * width + column] = halves[0] + halves[1];
    sync_block();
    return last_reading_of(column);
  }

  CW_DEVICE float last_reading_of(int any_column) const {
    float sum = 0;
    unrolled<kStripes>([&](int stripe) { sum += sums[stripe * width + any_column]; });
    return sum;
  }

 private:
  template <class Function>
  CW_DEVICE void visit(const State& state, int first_column, const Function& f) {
    const bool has_rows = state.data && first_row < kStripes && first_column + column < state.V;
    const int rows_left = has_rows ? state.K - first_row : 0;
    float* place =
        state.data + first_row * state.k_stride + (first_column + column) * state.v_stride;
    unrolled<kRows>([&](int i) {
      f(S[i], place, kStripes * i < rows_left);
      place += kStripes * state.k_stride;
    });
  }
};

/// `Rule` has kThreads, kBlocksPerSm, kStripes, kRows, width(), its Vectors in shared memory, and
/// token(S, vectors, row, column), which the whole block calls. That loads the vectors, waits for
/// the block, and ends with a read().
template <class Rule>
struct Step {
  static constexpr int kThreads = Rule::kThreads;
  static constexpr int kStripes = Rule::kStripes;
  static constexpr int kBlocksPerSm = Rule::kBlocksPerSm;

  struct Shared {
    Rule::Vectors vectors;
    float sums[kThreads];
  };

  Rule rule;
  Sequences sequences;
  States h0, ht;
  int heads, slices;

  CW_DEVICE void run(Shared& shared) const {
    const int n = block_index() / slices / heads;
    const int head = block_index() / slices % heads;
    const int first_column = block_index() % slices * rule.width();
    auto S = own_stripe(shared);
    S.load(h0.at(n, head), first_column);
    const Span span = sequences.at(n);
    const auto take = [&](std::int64_t t) {
      rule.token(S, shared.vectors, Row{span.batch, span.first + t, head}, first_column + S.column);
    };
    // The first is apart, as what the compiler hoists out of a loop would not fit in registers.
    if (span.tokens > 0) take(0);
    for (std::int64_t t = 1; t < span.tokens; ++t) take(t);
    S.store(ht.at(n, head), first_column);
  }

  /// Neighbouring threads get neighbouring addresses, whichever way round the state lies.
  CW_DEVICE Stripe<Rule::kRows, kStripes> own_stripe(Shared& shared) const {
    const int width = rule.width();
    const int i = thread_index();
    if (i >= kStripes * width) return {shared.sums, width, 0, kStripes, {}};
    if (h0.first.k_stride == 1) return {shared.sums, width, i / kStripes, i % kStripes, {}};
    return {shared.sums, width, i % width, i / width, {}};
  }
};

/// `slices` blocks share the columns of each state.
template <class Rule>
void launch_step(const Rule& rule, const CommonCall& call, std::int64_t slices, void* stream) {
  launch(Step<Rule>{rule, call.sequences, call.h0, call.ht, static_cast<int>(call.shape.HV),
                    static_cast<int>(slices)},
         call.shape.N * call.shape.HV * slices, stream);
}

CW_DEVICE float entry_or_zero(const Tokens& tensor, const Row& row, int column) {
  const int last = static_cast<int>(tensor.width) - 1;
  const float entry = row.get(tensor, smaller(column, last));
  return column <= last ? entry : 0.0f;
}

/// What a Rule declares whose keys have up to 32 kWarpRows entries. A thread holds 32 rows:
/// with fewer, finding its place would take longer than moving them.
template <int kWarpRows, int kVectors>
struct ColumnRule {
  static constexpr int kThreads = kColumnThreads;
  static constexpr int kBlocksPerSm = 4;
  static constexpr int kStripes = kWarpRows;
  static constexpr int kRows = kWarp;
  static constexpr int kLength = kWarpRows * kWarp;
  using Vectors = float[kVectors][kLength];

  static constexpr int width() { return kThreads / kStripes; }

  /// This thread's entries of a vector. With no branch, the loads of all vectors fly together.
  struct Entries {
    float x[divide_up(kLength, kThreads)];

    CW_DEVICE Entries(const Tokens& tensor, const Row& row) {
      unrolled<divide_up(kLength, kThreads)>(
          [&](int i) { x[i] = entry_or_zero(tensor, row, i * kThreads + thread_index()); });
    }
  };

  CW_DEVICE static void share(Vectors& vectors, const Entries (&own)[kVectors]) {
    unrolled<kVectors * divide_up(kLength, kThreads)>([&](int e) {
      const int at = e / kVectors * kThreads + thread_index();
      if (at < kLength) vectors[e % kVectors][at] = own[e % kVectors].x[e / kVectors];
    });
    sync_block();
  }
};

/// The forward pass of such a Rule<kWarpRows>, which is made from the call.
template <template <int> class Rule, int kLargestK, class Call>
Launches step_by_columns(const Call& call) {
  return with_rows<kLargestK>(call.shape.K, [&]<int kWarpRows>() -> Launches {
    const std::int64_t slices = divide_up(call.shape.V, Rule<kWarpRows>::width());
    check_blocks(call.shape.N * call.shape.HV * slices);
    return [=](void* stream) {
      launch_step(Rule<kWarpRows>{{}, call}, call, slices, stream);
      clear_tails(call.sequences, {call.o}, stream);
    };
  });
}

/// `S` is a Stripe.
CW_DEVICE void write_output(const Tokens& o, const Row& row, int column, const auto& S, float out) {
  if (S.first_row == 0 && column < o.width) row.set(o, column, out);
}

}  // namespace chunkwise::kernels
