// Simple GLA in float32 arithmetic, for any GPU. The output, dq, dk and dv are the sweeps of
// cuda/recurrent/linear.cuh. Only dg has a kernel of its own. The labels are those of
// docs/simple-gla.md.
#include <algorithm>
#include <cmath>

#include "cuda/io/aligned.cuh"
#include "cuda/recurrent/linear.cuh"
#include "cuda/recurrent/replay.cuh"
#include "cuda/simple_gla/call.cuh"

namespace chunkwise::kernels::simple_gla {
namespace {

/// The Rule of a Replay that finds dg. Taking it from q'dq - k'dk instead would need no states, but
/// under a strong gate that difference is all rounding error.
template <int kRows>
struct GateGradient {
  struct Window {
    float q[kWindow][kRows * kWarp];  ///< With the scale.
    float k[kWindow][kRows * kWarp];
    WindowValues v, d_o;
    float decay[kWindow];
    float dg[kWindow][kColumnWarps];  ///< Each warp's share.
  };

  union Shared {
    Window window;
    StateBuffer<kRows> buffer;
  };

  Tokens q, k, v, g, d_o;
  Tokens dg;  ///< In float32.
  std::int64_t group;
  float scale;

  CW_DEVICE void advance(Columns<kRows>& S, const Place& place, Shared& shared) const {
    Window& window = shared.window;
    load(window, place, /*backward=*/false);
    for (int t = 0; t < kWindow; ++t) {
      S.scale(window.decay[t]);
      S.write(window.k[t], window.v.own(t));  // (G1)
    }
  }

  CW_DEVICE void go_back(Columns<kRows>& S, Columns<kRows>& E, const History<kRows>& history,
                         const Place& place, Shared& shared) const {
    Window& window = shared.window;
    const int tokens = static_cast<int>(place.span.tokens);
    load(window, place, /*backward=*/true);
    for (int t = 0; t < tokens; ++t) {
      S.scale(window.decay[t]);
      S.save(history[t]);
      S.write(window.k[t], window.v.own(t));  // (G1)
    }
    for (int t = tokens - 1; t >= 0; --t) {
      S.restore(history[t]);
      E.write(window.q[t], window.d_o.own(t));
      const float share = warp_dot(E, S);  // (G4)
      if (lane() == 0) window.dg[t][warp_in_block()] = share;
      E.scale(window.decay[t]);
    }
    sync_block();  // Every warp's shares are there.
    if (const int t = thread_index(); t < tokens) {
      float sum = 0;
      for (const float share : window.dg[t]) sum += share;
      add_share(dg, place, t, /*column=*/0, sum);
    }
  }

  /// Only the way back needs q and do.
  CW_DEVICE void load(Window& window, const Place& place, bool backward) const {
    sync_block();  // No warp still reads what was here.
    const Place keys{place.span, place.head / group, 0};
    for (int t = warp_in_block(); t < place.span.tokens; t += kColumnWarps) {
      load_vector(window.k[t], k, keys.row(k, t), /*factor=*/1);
      if (backward) load_vector(window.q[t], q, keys.row(q, t), scale);
    }
    window.v.load(v, place);
    if (backward) window.d_o.load(d_o, place);
    if (const int t = thread_index(); t < place.span.tokens) {
      // In float64, because a long product of decays near 1 would add up any bias in them.
      window.decay[t] = static_cast<float>(std::exp(double{g.get(place.row(g, t))}));
    }
    sync_block();  // The window is complete.
  }

  /// The sum of E * S over a warp's columns.
  CW_DEVICE static float warp_dot(const Columns<kRows>& E, const Columns<kRows>& S) {
    float sum = 0;
#pragma unroll
    for (int i = 0; i < kRows; ++i) sum += dot(E.rows[i], S.rows[i]);
    return sum_lanes(sum);
  }
};

Launches gate_gradient(const Call& call, Arena& workspace) {
  if (!call.decay.is_per_token()) return [](void* /*stream*/) {};
  const AlignedCopy dg = AlignedCopy::in_float32(workspace, call.dg);
  CommonCall without_dh0 = call;  // The sweep for dv writes it.
  without_dh0.dh0 = {};
  const Launches sweep = with_rows<256>(call.shape.K, [&]<int kRows>() {
    const GateGradient<kRows> rule{call.q,   call.k,      call.v,       call.decay.g,
                                   call.d_o, dg.tensor(), call.group(), call.scale()};
    return replay<kRows>(rule, without_dh0, workspace);
  });
  return [=](void* stream) {
    sweep(stream);
    dg.copy_out(stream);
  };
}

void sweep(const linear::SweepTensors<Tokens>& roles, const Call& call, void* stream) {
  linear::launch_recurrent({roles, call.sequences, call.decay, call.scale()}, stream);
}

Launches forward(const Call& call, Arenas& /*arenas*/) {
  if (call.is_step()) return linear::step(call, call.decay);
  linear::check_recurrent_blocks(call, call.shape.V);
  return [=](void* stream) {
    sweep(linear::output_sweep(call, call), call, stream);
    finish_forward(call, stream);
  };
}

/// A sweep writes dq or dk for each value head, and those of a group are then summed.
AlignedCopy by_value_head(Arena& workspace, const Call& call, const Tokens& result) {
  return call.group() == 1 ? AlignedCopy::as_it_is(result)
                           : AlignedCopy::in_float32(workspace, result, call.group());
}

Launches backward(const Call& call, Arenas& arenas) {
  linear::check_recurrent_blocks(call, std::max(call.shape.K, call.shape.V));
  const Launches find_dg = gate_gradient(call, arenas.workspace);
  const AlignedCopy dq = by_value_head(arenas.workspace, call, call.dq);
  const AlignedCopy dk = by_value_head(arenas.workspace, call, call.dk);
  CommonCall in_parts = call;
  in_parts.dq = dq.tensor();
  in_parts.dk = dk.tensor();

  return [=](void* stream) {
    find_dg(stream);
    for (const auto& roles : linear::gradient_sweeps(in_parts, call)) sweep(roles, call, stream);
    dq.copy_out(stream);
    dk.copy_out(stream);
    finish_backward(call, stream, call.dg);
  };
}

}  // namespace

Kernels<Call> recurrent_kernels(cuda::Form /*form*/) {
  return {describe_recurrent<Call>, forward, backward};
}

}  // namespace chunkwise::kernels::simple_gla
