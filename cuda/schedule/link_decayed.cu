// Joins the segments of a split sweep. With a scalar Phi, the entries of a state do not mix.
#include "cuda/sweep/linear.cuh"
#include "cuda/tile/launch.cuh"
#include "cuda/tile/registers.cuh"

namespace chunkwise::kernels::linear {
namespace {

/// A thread carries a few entries through all segments of a sequence, with their loads in flight
/// together.
struct LinkDecayed {
  static constexpr int kThreads = 256;
  static constexpr int kBlocksPerSm = 4;
  static constexpr int kEntries = 8;
  struct Shared {};

  Split split;
  Carries carries;
  Decays decays;
  int heads;
  int parts;  ///< Blocks for each state.

  CW_DEVICE void run(Shared& /*unused*/) const {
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

    const float log_gamma = decays.log(head);
    const auto inside = [&](int i) { return entry(i) < layout.K * layout.V; };
    for (int step = 0; step < first.siblings; ++step) {
      const int index = carries.backward ? first.siblings - 1 - step : step;
      float* const linked = carries.linked.at(first.slot + index, head).data;
      float Psi[kEntries];
      unrolled<kEntries>([&](int i) { Psi[i] = inside(i) ? linked[entry(i)] : 0.0f; });
      const float Phi =
          std::exp(log_gamma * static_cast<float>(split.sibling(first, index).tokens));
      unrolled<kEntries>([&](int i) {
        if (inside(i)) linked[entry(i)] = S[i];
        S[i] = Phi * S[i] + Psi[i];  // (R10)
      });
    }
  }
};

}  // namespace

void link_decayed(const Split& split, const Carries& carries, const Decays& decays, int heads,
                  void* stream) {
  const State& layout = carries.linked.first;
  const auto parts = static_cast<int>(
      divide_up(layout.K * layout.V, LinkDecayed::kEntries * LinkDecayed::kThreads));
  launch(LinkDecayed{split, carries, decays, heads, parts}, split.slots * heads * parts, stream);
}

}  // namespace chunkwise::kernels::linear
