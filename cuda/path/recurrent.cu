// PaTH token by token, in float32. A block is one warp, and each lane moves one query towards the
// start of its sequence: x = H_s x after it has attended to key s. All lanes read the same token at
// once.
#include <algorithm>

#include "cuda/io/aligned.cuh"
#include "cuda/path/gate.cuh"
#include "cuda/path/plain.cuh"
#include "cuda/tile/launch.cuh"
#include "cuda/tile/warps.cuh"

namespace chunkwise::kernels::path {
namespace {

using Lines = Line[kWarp];

/// The token that all lanes are reading.
struct Token {
  Line k, w, v;
  float beta, g;
};

/// Up to 32 tokens of a sequence, from token `first` of it on.
struct Work {
  Span span;
  std::int64_t first, head, key_head;

  CW_DEVICE int count() const { return smaller<std::int64_t>(kWarp, span.tokens - first); }
  CW_DEVICE std::int64_t last() const { return first + count() - 1; }

  /// This lane's token, or -1.
  CW_DEVICE std::int64_t own() const { return lane() < count() ? first + lane() : -1; }

  CW_DEVICE std::int64_t row(const Tokens& tensor, std::int64_t t, std::int64_t of_head) const {
    return tensor.row(span.batch, span.first + t, of_head);
  }

  CW_DEVICE void read(Line& line, const Tokens& tensor, std::int64_t t,
                      std::int64_t of_head) const {
    for (int c = lane(); c < tensor.width; c += kWarp) {
      line[c] = tensor.get(row(tensor, t, of_head) + c);
    }
  }

  CW_DEVICE void read(Lines& lines, const Tokens& tensor) const {
    sync_warp();
    for (int i = 0; i < count(); ++i) read(lines[i], tensor, first + i, head);
    sync_warp();
  }

  CW_DEVICE void write(const Tokens& tensor, const Lines& lines) const {
    sync_warp();
    for (int i = 0; i < count(); ++i) {
      for (int c = lane(); c < tensor.width; c += kWarp) {
        tensor.set(row(tensor, first + i, head) + c, lines[i][c]);
      }
    }
    sync_warp();
  }
};

/// What the three kernels have in common.
struct RecurrentKernel {
  static constexpr int kThreads = kWarp;
  static constexpr int kBlocksPerSm = 4;

  Sequences sequences;
  Tokens q, k, v, w, beta;
  Tokens g;  ///< May be absent.
  int K, V;
  float scale;

  static RecurrentKernel of(const Call& c, const Tokens& g) {
    const auto [K, V] = std::pair<int, int>(c.shape.K, c.shape.V);
    return {c.sequences, c.q, c.k, c.v, c.w, c.beta, g, K, V, c.scale()};
  }

  std::int64_t work_count(std::int64_t heads) const {
    return sequences.count > 0 ? sequences.chunk_numbers(kWarp) * heads : 0;
  }

  /// Calls f(Work) for this block's share of a tensor's tokens and heads.
  template <class Function>
  CW_DEVICE void for_each_work(std::int64_t work_count, std::int64_t heads,
                               const Function& f) const {
    for (std::int64_t i = block_index(); i < work_count; i += block_count()) {
      const std::int64_t n = sequences.sequence_of_chunk<kWarp>(i / heads);
      const std::int64_t first = kWarp * (i / heads - sequences.first_chunk<kWarp>(n));
      const Work work{sequences.at(n), first, i % heads, i % heads / (heads / k.heads)};
      if (first >= 0 && first < work.span.tokens) f(work);
    }
  }

  CW_DEVICE void load_token(Token& token, const Work& work, std::int64_t s) const {
    sync_warp();
    work.read(token.k, k, s, work.key_head);
    work.read(token.w, w, s, work.key_head);
    work.read(token.v, v, s, work.key_head);
    if (lane() == 0) {
      token.beta = beta.get(work.row(beta, s, work.key_head));
      token.g = g.data ? g.get(work.row(g, s, work.head)) : 0.0f;
    }
    sync_warp();
  }

  /// (P2), to base 2. `G` is the sum of the gates that the query has passed, and takes in this
  /// token's. Each query has its own sum, so no gate, however large, is ever subtracted.
  CW_DEVICE float take_logit(const Line& x, double& G, const Token& token) const {
    const float logit = scale * kToBaseTwo * (dot(x, token.k, K) + static_cast<float>(G));
    G += token.g;
    return logit;
  }

  /// x = H x. Returns w'x as it was. (P1)
  CW_DEVICE float reflect(Line& x, const Token& token) const {
    const float along = dot(token.w, x, K);
    blend(x, 1, -token.beta * along, token.w, K);
    return along;
  }
};

struct Forward : RecurrentKernel {
  struct Shared {
    Lines x, o;
    Token token;
  };

  Tokens o;
  std::int64_t count;

  CW_DEVICE void run(Shared& shared) const {
    for_each_work(count, q.heads, [&](const Work& work) {
      Line& sum = shared.o[lane()];
      work.read(shared.x, q);
      for (int c = 0; c < V; ++c) sum[c] = 0;
      double G = 0;
      OnlineSoftmax softmax;
      for (std::int64_t s = work.last(); s >= 0; --s) {
        load_token(shared.token, work, s);
        if (s > work.own()) continue;
        const auto [rescale, weight] = softmax.add(take_logit(shared.x[lane()], G, shared.token));
        blend(sum, rescale, weight, shared.token.v, V);
        reflect(shared.x[lane()], shared.token);
      }
      for (int c = 0; c < V; ++c) sum[c] /= softmax.sum;
      work.write(o, shared.o);
    });
  }
};

/// Writes `k_cache`. Here each lane moves one key towards the end of its sequence.
struct KeyCache : RecurrentKernel {
  struct Shared {
    Lines x;
    Token token;
  };

  Tokens cache;
  std::int64_t count;

  CW_DEVICE void run(Shared& shared) const {
    for_each_work(count, k.heads, [&](const Work& work) {
      work.read(shared.x, k);
      for (std::int64_t s = work.first + 1; s < work.span.tokens; ++s) {
        load_token(shared.token, work, s);
        if (work.own() >= 0 && s > work.own()) reflect(shared.x[lane()], shared.token);
      }
      work.write(cache, shared.x);
    });
  }
};

/// A lane moves its query to the sequence's start, and then back with y, the gradient of x. H may
/// be singular, so the first loop records w'x at each token. A step is then undone by adding back
/// what it subtracted.
struct Backward : RecurrentKernel {
  /// What one query records at one token. The logit is kept too: undoing steps rounds x a little,
  /// and a large query or key would turn that into a logit far from the one that the softmax
  /// summed.
  struct alignas(8) Record {
    float w_x, logit;
  };

  /// One query's terms in one token's gradients.
  struct Share {
    float w_x, w_y, p, d_logit, d_gate;
  };

  struct Shared {
    Lines x, y, d_o;
    Token token;
    Share shares[kWarp];
  };
  static_assert(sizeof(Shared) <= kPortableSharedBytes);

  Tokens d_o, dq;
  Tokens dk, dv, dw, dbeta, dg;  ///< In float32, and zero to begin with.
  Record* records;               ///< [blocks, T, 32].
  std::int64_t count;
  bool deterministic;  ///< Then one block adds all that a sequence and key head get, in order.

  CW_DEVICE void run(Shared& shared) const {
    if (!deterministic) {
      for_each_work(count, q.heads, [&](const Work& work) { visit(shared, work); });
      return;
    }
    const std::int64_t group = q.heads / k.heads;
    for (std::int64_t i = block_index(); i < sequences.count * k.heads; i += block_count()) {
      const Span span = sequences.at(i / k.heads);
      for (std::int64_t j = 0; j / group * kWarp < span.tokens; ++j) {
        visit(shared, {span, j / group * kWarp, i % k.heads * group + j % group, i % k.heads});
      }
    }
  }

  CW_DEVICE void visit(Shared& shared, const Work& work) const {
    Line& x = shared.x[lane()];
    Line& y = shared.y[lane()];
    const Token& token = shared.token;
    Record* const own_records = records + block_index() * sequences.T * kWarp + lane();
    work.read(shared.x, q);
    work.read(shared.d_o, d_o);

    double G = 0;
    OnlineSoftmax softmax;
    // Where one key has nearly all the weight, do'v - do'o cancels, so these two are in float64.
    double delta = 0;  // do'o
    double weights = 0;
    for (std::int64_t s = work.last(); s >= 0; --s) {
      load_token(shared.token, work, s);
      if (s > work.own()) continue;
      const float logit = take_logit(x, G, token);
      const auto [rescale, weight] = softmax.add(logit);
      delta = rescale * delta + double{weight} * dot(shared.d_o[lane()], token.v, V);
      weights = rescale * weights + weight;
      own_records[s * kWarp] = {reflect(x, token), logit};
    }
    delta /= weights;

    for (int c = 0; c < K; ++c) y[c] = 0;
    Share share{};
    for (std::int64_t s = 0; s <= work.last(); ++s) {
      load_token(shared.token, work, s);
      if (s <= work.own()) {
        share.d_gate += share.d_logit;  // g_s is in the logits of all earlier keys.
        const Record record = own_records[s * kWarp];
        share.w_x = record.w_x;
        share.w_y = dot(token.w, y, K);
        blend(x, 1, token.beta * share.w_x, token.w, K);
        share.p = softmax.probability(record.logit);
        const auto excess = static_cast<float>(dot(shared.d_o[lane()], token.v, V) - delta);
        share.d_logit = scale * share.p * excess;  // (P4)
        shared.shares[lane()] = share;
      }
      add_shares(shared, work, s);
      if (s > work.own()) continue;
      blend(y, 1, -token.beta * share.w_y, token.w, K);
      blend(y, 1, share.d_logit, token.k, K);
    }
    work.write(dq, shared.y);
  }

  /// Adds up token s's gradients over the queries that see it. Now a lane takes a column.
  CW_DEVICE void add_shares(const Shared& shared, const Work& work, std::int64_t s) const {
    const auto add = [&](const Tokens& tensor, std::int64_t head, const auto& term) {
      for (int c = lane(); c < tensor.width; c += kWarp) {
        float sum = 0;
        for (int i = larger<std::int64_t>(s - work.first, 0); i < work.count(); ++i) {
          sum += term(shared.shares[i], i, c);
        }
        add_to(static_cast<float*>(tensor.data) + work.row(tensor, s, head) + c, sum);
      }
    };
    const std::int64_t head = work.key_head;
    sync_warp();
    add(dk, head, [&](const Share& a, int i, int c) { return a.d_logit * shared.x[i][c]; });
    add(dv, head, [&](const Share& a, int i, int c) { return a.p * shared.d_o[i][c]; });
    add(dw, head, [&](const Share& a, int i, int c) {
      return -shared.token.beta * (a.w_x * shared.y[i][c] + a.w_y * shared.x[i][c]);
    });
    add(dbeta, head, [](const Share& a, int, int) { return -a.w_x * a.w_y; });
    add(dg, work.head, [](const Share& a, int, int) { return a.d_gate; });
    sync_warp();
  }
};

Launches forward(const Call& call, Arenas& /*arenas*/) {
  return [=](void* stream) {
    const RecurrentKernel common = RecurrentKernel::of(call, call.g);
    const std::int64_t queries = common.work_count(call.shape.HV);
    const std::int64_t keys = call.k_cache.data ? common.work_count(call.shape.H) : 0;
    launch(Forward{common, call.o, queries}, std::min(queries, kMaxBlocks), stream);
    launch(KeyCache{RecurrentKernel::of(call, {}), call.k_cache, keys}, std::min(keys, kMaxBlocks),
           stream);
    write_gate_cache(call, stream);
    finish_forward(call, stream, call.k_cache, call.g_cache);
  };
}

Launches backward(const Call& call, Arenas& arenas) {
  Arena& workspace = arenas.workspace;
  const RecurrentKernel common = RecurrentKernel::of(call, call.g);
  const std::int64_t count = common.work_count(call.shape.HV);
  const std::int64_t blocks =
      std::min<std::int64_t>(count, RecurrentKernel::kBlocksPerSm * call.gpu.sms);
  auto* const records = workspace.take<Backward::Record>(blocks * call.shape.T * kWarp);
  const AlignedCopy dk = AlignedCopy::in_float32(workspace, call.dk);
  const AlignedCopy dv = AlignedCopy::in_float32(workspace, call.dv);
  const AlignedCopy dw = AlignedCopy::in_float32(workspace, call.dw);
  const AlignedCopy dbeta = AlignedCopy::in_float32(workspace, call.dbeta);
  const AlignedCopy dg = AlignedCopy::in_float32(workspace, call.dg);

  return [=](void* stream) {
    for (const AlignedCopy* sums : {&dk, &dv, &dw, &dbeta, &dg}) {
      const Tokens& dense = sums->tensor();
      fill_with_zeros(dense.data, dense.batches * dense.batch_stride * sizeof(float), stream);
    }
    launch(Backward{common, call.d_o, call.dq, dk.tensor(), dv.tensor(), dw.tensor(),
                    dbeta.tensor(), dg.tensor(), records, count, call.options.deterministic},
           blocks, stream);
    for (const AlignedCopy* sums : {&dk, &dv, &dw, &dbeta, &dg}) sums->copy_out(stream);
    finish_backward(call, stream, call.dw, call.dbeta, call.dg);
  };
}

}  // namespace

Kernels<Call> recurrent_kernels(cuda::Form /*form*/) {
  return {describe_recurrent<Call>, forward, backward};
}

}  // namespace chunkwise::kernels::path
