// Based's decode step. The labels are those of docs/based.md.
#include "cuda/common/step.cuh"

#include "cuda/based/call.cuh"
#include "cuda/linear/parallel.cuh"

namespace chunkwise::kernels::based {
namespace {

constexpr int kStepStripes = 3;

/// The threads of a block at V = 64, and at V = 128.
constexpr int kFewThreads = 224;
constexpr int kMostThreads = 416;

bool is_enough(int threads, const Call& call) {
  return kStepStripes * (call.shape.V + 1) <= threads;
}

/// Every column needs z, so a block takes them all.
template <int kBlockThreads>
struct Rule {
  static constexpr int kThreads = kBlockThreads;
  static constexpr int kBlocksPerSm = kThreads == kFewThreads ? 3 : 1;
  static constexpr int kStripes = kStepStripes;
  static constexpr int kRows = based_features(kChunkedK) / kStripes;
  using Vectors = float[2][kThreads];

  Call call;
  FeatureMap query_map, key_map;
  int features;

  CW_DEVICE int width() const { return static_cast<int>(call.v.width) + 1; }

  CW_DEVICE void token(auto& S, Vectors& x, const Row& row, int column) const {
    const int V = static_cast<int>(call.v.width);
    const float v = entry_or_zero(call.v, row, column) + (column == V ? 1.0f : 0.0f);
    const int f = smaller(thread_index(), features - 1);
    const float of_query = query_map.feature(call.q, row, f);
    const float of_key = key_map.feature(call.k, row, f);
    x[0][thread_index()] = f == thread_index() ? of_query : 0.0f;
    x[1][thread_index()] = f == thread_index() ? of_key : 0.0f;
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
  return call.shape.K <= kChunkedK && is_enough(kMostThreads, call);
}

Launches step(const Call& call) {
  check_blocks(call.shape.N * call.shape.H);
  return [=](void* stream) {
    const auto F = static_cast<int>(based_features(call.shape.K));
    const auto with = [&]<int kThreads>() {
      launch_step(Rule<kThreads>{call, FeatureMap::of_queries(call), FeatureMap::of_keys(), F},
                  call, 1, stream);
    };
    is_enough(kFewThreads, call) ? with.operator()<kFewThreads>() : with.operator()<kMostThreads>();
    clear_tails(call.sequences, {call.o, call.z}, stream);
  };
}

}  // namespace chunkwise::kernels::based
