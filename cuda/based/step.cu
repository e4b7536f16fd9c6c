// Based's decode step. The labels are those of docs/based.md.
#include "cuda/common/step.cuh"

#include "cuda/based/call.cuh"
#include "cuda/linear/parallel.cuh"

namespace chunkwise::kernels::based {
namespace {

constexpr int kStepThreads = 512;
constexpr int kMostFeatures = static_cast<int>(based_features(kChunkedK));

/// The threads for each column at V = 64, and at V = 128.
constexpr int kManyStripes = 7;
constexpr int kFewStripes = 3;

bool has_threads_for(const Call& call, int stripes) {
  return stripes * (call.shape.V + 1) <= kStepThreads;
}

/// Every column needs z, so a block takes them all.
template <int kColumnStripes>
struct Rule {
  static constexpr int kThreads = kStepThreads;
  static constexpr int kStripes = kColumnStripes;
  static constexpr int kRows = divide_up(kMostFeatures, kStripes);
  using Vectors = float[2][kThreads / 2];

  Call call;
  FeatureMap query_map, key_map;
  int features;

  CW_DEVICE int width() const { return static_cast<int>(call.v.width) + 1; }

  CW_DEVICE void token(auto& S, Vectors& x, const Row& row, int column) const {
    const int V = static_cast<int>(call.v.width);
    const float v = column < V ? row.get(call.v, column) : 1.0f;
    const bool is_query = thread_index() < kThreads / 2;
    const int f = thread_index() % (kThreads / 2);
    x[is_query ? 0 : 1][f] = f < features ? (is_query ? query_map.feature(call.q, row, f)
                                                      : key_map.feature(call.k, row, f))
                                          : 0.0f;
    sync_block();

    const auto& [phi_q, phi_k] = x;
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
  return call.shape.K <= kChunkedK && has_threads_for(call, kFewStripes);
}

Launches step(const Call& call) {
  check_blocks(call.shape.N * call.shape.H);
  return [=](void* stream) {
    const auto F = static_cast<int>(based_features(call.shape.K));
    const auto with = [&]<int kStripes>() {
      launch_step(Rule<kStripes>{call, FeatureMap::of_queries(call), FeatureMap::of_keys(), F},
                  call, 1, stream);
    };
    has_threads_for(call, kManyStripes) ? with.operator()<kManyStripes>()
                                        : with.operator()<kFewStripes>();
    clear_tails(call.sequences, {call.o, call.z}, stream);
  };
}

}  // namespace chunkwise::kernels::based
