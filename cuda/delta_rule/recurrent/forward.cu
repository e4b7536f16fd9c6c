// The forward pass token by token, in float32: the recurrence as it is written. A block takes 32
// columns of one head's state through one sequence. The labels are those of docs/delta-rule.md.
#include "cuda/delta_rule/recurrent/window.cuh"
#include "cuda/runtime/dispatch.hpp"
#include "cuda/tile/launch.cuh"

namespace chunkwise::kernels::delta_rule {
namespace {

template <int kRows>
struct RecurrentForward {
  static constexpr int kThreads = kColumnThreads;
  static constexpr int kBlocksPerSm = 2;

  union Shared {
    Window<kRows> window;
    StateBuffer<kRows> buffer;
  };
  static_assert(sizeof(Shared) <= kPortableSharedBytes);

  Inputs in;
  Tokens o;
  States ht;
  int column_blocks;

  CW_DEVICE void run(Shared& shared) const {
    const std::int64_t n = block_index() / column_blocks / o.heads;
    const Place whole{in.sequences.at(n), block_index() / column_blocks % o.heads,
                      block_index() % column_blocks * kBlockColumns};
    Window<kRows>& window = shared.window;
    Columns<kRows> S;

    S.load(in.h0.at(n, whole.head), whole.first_column, shared.buffer);
    for (std::int64_t before = 0; before < whole.span.tokens; before += kWindow) {
      const Place place = whole.window(before);
      window.load(in, place);
      for (int t = 0; t < place.span.tokens; ++t) {
        S.scale(window.decay[t]);
        window.correct(S, t);                      // (D1), (D2)
        window.v.replace(t, S.read(window.q[t]));  // (D3)
      }
      sync_block();  // Every warp's outputs have overwritten v.
      window.v.store(o, place);
    }
    S.store(ht.at(n, whole.head), whole.first_column, shared.buffer);
  }
};

}  // namespace

Launches recurrent_forward(const Call& call, Arenas& /*arenas*/) {
  if (call.is_step()) return step(call);
  const auto column_blocks = static_cast<int>(divide_up(call.shape.V, kBlockColumns));
  const std::int64_t blocks = call.shape.N * call.shape.HV * column_blocks;
  check_blocks(blocks);
  return [=](void* stream) {
    with_rows<256>(call.shape.K, [&]<int kRows>() {
      launch(RecurrentForward<kRows>{Inputs(call), call.o, call.ht, column_blocks}, blocks, stream);
    });
    finish_forward(call, stream);
  };
}

Kernels<Call> recurrent_kernels(cuda::Form /*form*/) {
  return {describe_recurrent<Call>, recurrent_forward, recurrent_backward};
}

}  // namespace chunkwise::kernels::delta_rule
