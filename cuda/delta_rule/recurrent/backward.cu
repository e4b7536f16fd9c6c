// The backward pass token by token, in float32. The labels are those of docs/delta-rule.md.
//
// It needs the states in reverse order, and a step cannot be undone. So a block first runs forward
// and keeps the state before each window. Then, from the last window to the first, it replays the
// window's states into its own scratch memory, and walks back through them.
//
// dq, dk, dbeta and dg are sums over all columns of the state. One block takes a head's columns in
// turn, 32 at a time, so that it can add them up in a fixed order.
#include <algorithm>

#include "cuda/delta_rule/recurrent/window.cuh"
#include "cuda/io/aligned.cuh"
#include "cuda/tile/launch.cuh"

namespace chunkwise::kernels::delta_rule {
namespace {

template <int kRows>
struct RecurrentBackward {
  static constexpr int kThreads = kColumnThreads;
  static constexpr int kBlocksPerSm = 1;
  using Image = Columns<kRows>::Image;

  /// One warp's share of a token's gradients.
  struct Share {
    float dq[kRows * kWarp];
    float dk[kRows * kWarp];
    float dbeta;
    float dg;
  };

  struct Shared {
    union {
      Window<kRows> window;  ///< r overwrites v. dq, dk, dbeta and dg overwrite the rest.
      StateBuffer<kRows> buffer;
    };
    WindowValues d_o;  ///< dv overwrites it.
    Share shares[kColumnWarps];
  };
  static_assert(sizeof(Shared) <= kPortableSharedBytes);

  Inputs in;
  Tokens d_o, dv;
  Tokens dq, dk, dbeta, dg;  ///< In float32, with a head for each value head.
  States dht, dh0;
  Image* checkpoints;  ///< For each head, one for every kWindow tokens of the batch.
  Image* histories;    ///< For each block, one for each token of a window.

  CW_DEVICE void run(Shared& shared) const {
    const std::int64_t heads = dv.heads;
    for (std::int64_t pair = block_index(); pair < in.sequences.count * heads;
         pair += block_count()) {
      for (int column = 0; column < dv.width; column += kBlockColumns) {
        const Place whole{in.sequences.at(pair / heads), pair % heads, column};
        keep_checkpoints(pair / heads, whole, shared);
        backward_step(pair / heads, whole, shared);
      }
    }
  }

  /// Sequences do not overlap and a first window needs no checkpoint, so no two share one.
  CW_DEVICE Image& checkpoint(const Place& place) const {
    const std::int64_t token = place.span.batch * in.sequences.T + place.span.first;
    return checkpoints[(token / kWindow - 1) * dv.heads + place.head];
  }

  CW_DEVICE Image& history(int t) const { return histories[t * block_count() + block_index()]; }

  CW_DEVICE void keep_checkpoints(std::int64_t n, const Place& whole, Shared& shared) const {
    Columns<kRows> S;
    S.load(in.h0.at(n, whole.head), whole.first_column, shared.buffer);
    for (std::int64_t before = 0; before + kWindow < whole.span.tokens; before += kWindow) {
      shared.window.load(in, whole.window(before));
      for (int t = 0; t < kWindow; ++t) {
        S.scale(shared.window.decay[t]);
        shared.window.correct(S, t);
      }
      S.save(checkpoint(whole.window(before + kWindow)));
    }
  }

  CW_DEVICE void backward_step(std::int64_t n, const Place& whole, Shared& shared) const {
    Columns<kRows> E;
    E.load(dht.at(n, whole.head), whole.first_column, shared.buffer);
    for (std::int64_t w = divide_up(whole.span.tokens, kWindow) - 1; w >= 0; --w) {
      const Place place = whole.window(w * kWindow);
      const int tokens = static_cast<int>(place.span.tokens);
      Columns<kRows> S;
      if (w > 0) {
        S.restore(checkpoint(place));
      } else {
        S.load(in.h0.at(n, whole.head), whole.first_column, shared.buffer);
      }
      sync_block();  // The last window's dv has been stored.
      shared.d_o.load(d_o, place);
      shared.window.load(in, place);
      replay(S, tokens, shared.window);
      for (int t = tokens - 1; t >= 0; --t) {
        undo_token(E, t, shared);
        sync_block();  // Every share is written, and no warp still reads this token's inputs.
        sum_shares(t, shared);
        sync_block();  // The shares may be written again.
      }
      store_gradients(place, shared);
    }
    E.store(dh0.at(n, whole.head), whole.first_column, shared.buffer);
  }

  /// Keeps each token's decayed state, and its r.
  CW_DEVICE void replay(Columns<kRows>& S, int tokens, Window<kRows>& window) const {
    for (int t = 0; t < tokens; ++t) {
      S.scale(window.decay[t]);
      S.save(history(t));
      window.v.replace(t, window.correct(S, t));
    }
    sync_warp();  // Every lane sees r.
  }

  CW_DEVICE void undo_token(Columns<kRows>& E, int t, Shared& shared) const {
    Window<kRows>& window = shared.window;
    Share& share = shared.shares[warp_in_block()];
    Columns<kRows> S;  // Decayed, and before the correction.
    S.restore(history(t));
    const Four d_out = shared.d_o.own(t);
    const Four r = window.v.own(t);
    const Four u = window.beta[t] * r;

    E.write(window.q[t], d_out);           // (D3)
    const Four du = E.read(window.k[t]);   // (D2)
    const Four d_v = window.beta[t] * du;  // (D1)
    float d_gate = 0;
#pragma unroll
    for (int i = 0; i < kRows; ++i) {
      const int row = E.row(i);
      const float k = window.k[t][row];
      share.dq[row] = in.scale * dot(S.rows[i] + k * u, d_out);  // (D3)
      share.dk[row] = dot(E.rows[i], u) - dot(S.rows[i], d_v);   // (D2), (D1)
      E.rows[i] = E.rows[i] - k * d_v;                           // (D1)
      d_gate += dot(E.rows[i], S.rows[i]);
    }
    E.scale(window.decay[t]);

    d_gate = sum_lanes(d_gate);
    if (lane() == 0) {
      share.dbeta = dot(du, r);  // (D1)
      share.dg = d_gate;
    }
    shared.d_o.replace(t, d_v);
  }

  CW_DEVICE static void sum_shares(int t, Shared& shared) {
    const auto sum = [&](const auto& part) {
      float total = 0;
      for (const Share& share : shared.shares) total += part(share);
      return total;
    };
    if (const int row = thread_index(); row < kRows * kWarp) {
      shared.window.q[t][row] = sum([&](const Share& share) { return share.dq[row]; });
      shared.window.k[t][row] = sum([&](const Share& share) { return share.dk[row]; });
    }
    if (thread_index() == 0) {
      shared.window.beta[t] = sum([](const Share& share) { return share.dbeta; });
      shared.window.decay[t] = sum([](const Share& share) { return share.dg; });
    }
  }

  CW_DEVICE void store_gradients(const Place& place, Shared& shared) const {
    const Window<kRows>& sums = shared.window;
    const auto add = [&](const Tokens& tensor, int t, int column, float value) {
      float& total = static_cast<float*>(tensor.data)[place.row(tensor, t) + column];
      total = place.first_column == 0 ? value : total + value;
    };
    for (int t = warp_in_block(); t < place.span.tokens; t += kColumnWarps) {
      for (int row = lane(); row < dq.width; row += kWarp) {
        add(dq, t, row, sums.q[t][row]);
        add(dk, t, row, sums.k[t][row]);
      }
      if (lane() == 0) add(dbeta, t, 0, sums.beta[t]);
      if (lane() == 0 && in.gated) add(dg, t, 0, sums.decay[t]);
    }
    shared.d_o.store(dv, place);
  }
};

template <int kRows>
Launches prepare(const Call& call, Arena& workspace) {
  using Image = Columns<kRows>::Image;
  const std::int64_t heads = call.shape.HV;
  const std::int64_t blocks = std::min<std::int64_t>(call.shape.N * heads, 2 * call.gpu.sms);
  const std::int64_t window = std::min<std::int64_t>(kWindow, call.shape.T);
  auto* const checkpoints = workspace.take<Image>(call.sequences.total / kWindow * heads);
  auto* const histories = workspace.take<Image>(blocks * window);
  const AlignedCopy dq = AlignedCopy::in_float32(workspace, call.dq, call.group());
  const AlignedCopy dk = AlignedCopy::in_float32(workspace, call.dk, call.group());
  const AlignedCopy dbeta = AlignedCopy::in_float32(workspace, call.dbeta);
  const AlignedCopy dg = AlignedCopy::in_float32(workspace, call.dg);

  return [=](void* stream) {
    launch(RecurrentBackward<kRows>{Inputs(call), call.d_o, call.dv, dq.tensor(), dk.tensor(),
                                    dbeta.tensor(), dg.tensor(), call.dht, call.dh0, checkpoints,
                                    histories},
           blocks, stream);
    dq.copy_out(stream, call.raw(call.q));
    dk.copy_out(stream, call.raw(call.k));
    dbeta.copy_out(stream);
    dg.copy_out(stream);
    finish_backward(call, stream, call.dbeta, call.dg);
  };
}

}  // namespace

Launches recurrent_backward(const Call& call, Arenas& arenas) {
  return with_rows<256>(call.shape.K,
                        [&]<int kRows>() { return prepare<kRows>(call, arenas.workspace); });
}

}  // namespace chunkwise::kernels::delta_rule
