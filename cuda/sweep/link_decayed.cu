// Links the segments of a split sweep whose Phi is a number. The entries of a state then do not
// mix.
#include "cuda/sweep/driver.cuh"
#include "cuda/tile/launch.cuh"
#include "cuda/tile/registers.cuh"

namespace chunkwise::kernels {
namespace {

/// A thread carries a few entries through all segments of a sequence, with their loads in flight
/// together.
struct LinkDecayed {
  static constexpr int kThreads = 256;
  static constexpr int kBlocksPerSm = 4;
  static constexpr int kEntries = 8;
  struct Shared {
    float sum_of_warp[kThreads / kWarp];
  };

  Split split;
  Carries carries;  ///< `linked` is dense.
  Decay decay;
  int heads;
  int parts;  ///< Blocks for each state.

  CW_DEVICE void run(Shared& shared) const {
    const int head = block_index() / parts % heads;
    const Segment first = split.segment(block_index() / parts / heads);
    if (!first.exists() || first.index != 0) return;

    const State& layout = carries.linked.first;
    const State start = carries.start.at(first.sequence, head);
    const int first_entry = block_index() % parts * kEntries * kThreads + thread_index();
    const auto entry = [&](int i) { return first_entry + i * kThreads; };
    float S[kEntries];
    unrolled<kEntries>([&](int i) {
      S[i] = layout.k_stride == 1 ? start.get(entry(i) % layout.K, entry(i) / layout.K)
                                  : start.get(entry(i) / layout.V, entry(i) % layout.V);
    });

    const float g = decay.of_head(head);
    const auto inside = [&](int i) { return entry(i) < layout.K * layout.V; };
    for (int step = 0; step < first.siblings; ++step) {
      const int index = carries.backward ? first.siblings - 1 - step : step;
      float* const linked = carries.linked.at(first.slot + index, head).data;
      float Psi[kEntries];
      unrolled<kEntries>([&](int i) { Psi[i] = inside(i) ? linked[entry(i)] : 0.0f; });
      const Segment segment = split.sibling(first, index);
      const float Phi = std::exp(decay.is_per_token() ? sum_of_g(segment, head, shared)
                                                      : g * static_cast<float>(segment.tokens));
      unrolled<kEntries>([&](int i) {
        if (inside(i)) linked[entry(i)] = S[i];
        S[i] = Phi * S[i] + Psi[i];  // (R10)
      });
    }
  }

  /// The whole block calls it, and gets the same bits.
  CW_DEVICE float sum_of_g(const Segment& segment, int head, Shared& shared) const {
    float sum = 0;
#pragma unroll 4
    for (int t = thread_index(); t < segment.tokens; t += kThreads) {
      sum += Row{segment.batch, segment.first_token + t, head}.get(decay.g);
    }
    sum = sum_lanes(sum);
    sync_block();  // The sums of the segment before have been read.
    if (lane() == 0) shared.sum_of_warp[thread_index() / kWarp] = sum;
    sync_block();  // Every warp's sum is there.
    sum = 0;
    for (const float of_warp : shared.sum_of_warp) sum += of_warp;
    return sum;
  }
};

}  // namespace

void Driver::link_decayed(const CommonSweep& sweep, void* stream) {
  const State& layout = sweep.carries.linked.first;
  const auto parts = static_cast<int>(
      divide_up(layout.K * layout.V, LinkDecayed::kEntries * LinkDecayed::kThreads));
  launch(LinkDecayed{sweep.split, sweep.carries, sweep.decay, sweep.heads, parts},
         sweep.split.slots * sweep.heads * parts, stream);
}

}  // namespace chunkwise::kernels
