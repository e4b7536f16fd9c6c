// Based's decode step. The labels are those of docs/based.md.
#include "cuda/common/step.cuh"

#include "cuda/based/call.cuh"
#include "cuda/linear/parallel.cuh"

namespace chunkwise::kernels::based {
namespace {

constexpr int kStepThreads = 512;
constexpr int kFewRows = 24;   // A thread's, at K = 16 and V = 64,
constexpr int kMostRows = 52;  // and at V = 128.

std::int64_t rows_for(const Call& call) {
  return divide_up(based_features(call.shape.K), kStepThreads / (call.shape.V + 1));
}

/// Every column needs z, so a block takes them all.
template <int kThreadRows>
struct Rule {
  static constexpr int kThreads = kStepThreads;
  static constexpr int kRows = kThreadRows;
  using Vectors = float[2][kThreads / 2];

  Call call;
  FeatureMap query_map, key_map;
  int features;

  CW_DEVICE void token(auto& S, Vectors& x, const Row& row, int column) const {
    const int V = static_cast<int>(call.v.width);
    const float v = column < V ? row.get(call.v, column) : 1.0f;
    auto& [phi_q, phi_k] = x;
    if (const int f = thread_index() % (kThreads / 2); f < features) {
      if (f == thread_index()) {
        phi_q[f] = query_map.feature(call.q, row, f);
      } else {
        phi_k[f] = key_map.feature(call.k, row, f);
      }
    }
    sync_block();

    S.write(phi_k, v);  // (B3)
    const float sum = S.read(phi_q);
    if (S.first_row != 0) return;
    const float z = S.last_reading_of(V);
    write_output(call.o, row, column, S,
                 call.use_norm ? sum / (z + linear::kNormalizerEpsilon) : sum);  // (B4)
    if (column == V && call.z.data) row.set(call.z, 0, z);
  }
};

}  // namespace

bool step_fits(const Call& call) {
  return call.shape.K <= kChunkedK && rows_for(call) <= kMostRows;
}

Launches step(const Call& call) {
  check_blocks(call.shape.N * call.shape.H);
  return [=](void* stream) {
    const auto F = static_cast<int>(based_features(call.shape.K));
    const auto with = [&]<int kRows>() {
      launch_step(Rule<kRows>{call, FeatureMap::of_queries(call), FeatureMap::of_keys(), F}, call,
                  F, call.shape.V + 1, call.shape.V + 1, stream);
    };
    rows_for(call) <= kFewRows ? with.operator()<kFewRows>() : with.operator()<kMostRows>();
    clear_tails(call.sequences, {call.o, call.z}, stream);
  };
}

}  // namespace chunkwise::kernels::based
