// The gated delta rule's forward pass as someone might first write it: in float, in chunks of 64,
// and with a switch for each of the faults that such kernels have had.
#pragma once

#include <algorithm>
#include <cmath>
#include <vector>

#include "chunkwise/verify.hpp"
#include "core/checks.hpp"
#include "core/convert.hpp"

namespace chunkwise::tests {

enum class Fault : std::uint8_t {
  none,
  inverse_by_squaring,
  decay_as_two_exponentials,
  mask_after_exp,
  mask_by_sign,
  carried_state_skips_a_gate,
  tail_misses_state,
  empty_sequence_skipped,
  output_accumulated,
  unmasked_load,
  k_for_v,
  state_transposed,
  dense_strides,
  heads_by_modulo,
  grid_capped,
  beta_rounded,
  epsilon_outside_root,
  step_forgets_state,
  key_head_by_wrong_count,
  state_handed_on_in_16_bits,
  mask_by_product,
};

class ToyKernel {
 public:
  ToyKernel(const verify::Call& call, Fault fault)
      : call_(call), fault_(fault), K_(call.input("k").shape[3]), V_(call.input("v").shape[3]) {}

  void run() {
    const auto [B, T, HV, V, unused] = call_.input("v").shape;
    const ConstView packed = call_.input("cu_seqlens");
    const std::vector<std::int64_t> offsets =
        packed ? core::read_offsets(packed) : std::vector<std::int64_t>{0, T};
    const std::int64_t N = packed ? std::ssize(offsets) - 1 : B;
    for (std::int64_t block = 0; block < N * HV; ++block) {
      if (fault_ == Fault::grid_capped && block == 65535) break;
      n_ = block / HV;
      b_ = packed ? 0 : n_;
      h_ = block % HV;
      run_sequence(offsets[packed ? n_ : 0], offsets[packed ? n_ + 1 : 1]);
    }
    const View o = call_.result("o");
    for (std::int64_t i = offsets.back() * HV * V; i < T * HV * V; ++i) {
      core::store(o.dtype, o.data, i, 0);
    }
  }

 private:
  using Vector = std::vector<float>;
  using Matrix = std::vector<Vector>;

  static constexpr std::int64_t kChunk = 64;

  static float dot(const Vector& x, const Vector& y) {
    float sum = 0;
    const float* a = x.data();
    const float* b = y.data();
    for (std::size_t i = x.size(); i-- > 0;) sum += a[i] * b[i];
    return sum;
  }

  /// y += a x
  static void add(Vector& y, float a, const Vector& x) {
    float* to = y.data();
    const float* from = x.data();
    for (std::size_t i = y.size(); i-- > 0;) to[i] += a * from[i];
  }

  /// x'M, for an M of so many columns.
  static Vector times(const Vector& x, const Matrix& M, std::size_t columns) {
    Vector y(columns);
    for (std::size_t i = 0; i < M.size(); ++i) add(y, x[i], M[i]);
    return y;
  }

  static Matrix times(Matrix A, const Matrix& M) {
    for (Vector& row : A) row = times(row, M, M.front().size());
    return A;
  }

  /// So many elements of an input, from those of token t and a head on.
  Vector load(const char* name, std::int64_t t, std::int64_t head, std::int64_t count) const {
    ConstView x = call_.input(name);
    if (fault_ == Fault::dense_strides) {
      x = dense_view(x.data, x.dtype, {x.shape.begin(), x.shape.begin() + x.rank});
    }
    const std::int64_t first = b_ * x.strides[0] + t * x.strides[1] + head * x.strides[2];
    Vector row(count);
    for (std::int64_t i = 0; i < count; ++i) row[i] = core::load(x.dtype, x.data, first + i);
    return row;
  }

  /// A query or a key.
  Vector load_key(const char* name, std::int64_t t) const {
    const std::int64_t H = call_.input("k").shape[2];
    const std::int64_t group = call_.input("v").shape[2] / H;
    std::int64_t head = fault_ == Fault::heads_by_modulo ? h_ % H : h_ / group;
    if (fault_ == Fault::key_head_by_wrong_count && group > 1) head = h_ / H % H;
    Vector x = load(name, t, head, fault_ == Fault::unmasked_load ? (K_ + 15) / 16 * 16 : K_);
    for (; std::ssize(x) > K_; x.pop_back()) x[0] += 0 * x.back();
    if (!call_.use_qk_l2norm) return x;
    const float length = fault_ == Fault::epsilon_outside_root ? std::sqrt(dot(x, x)) + 1e-6f
                                                               : std::sqrt(dot(x, x) + 1e-6f);
    for (float& element : x) element /= length;
    return x;
  }

  /// Where entry (i, j) of this head's state lies.
  std::int64_t state_index(std::int64_t i, std::int64_t j) const {
    const std::int64_t head = n_ * call_.input("v").shape[2] + h_;
    if (fault_ == Fault::state_transposed) return head * K_ * V_ + j * K_ + i;
    return head * K_ * (fault_ == Fault::k_for_v ? K_ : V_) + i * V_ + j;
  }

  /// How much of token j is left at token i, or 0 if j is later.
  float decay(const Vector& G, std::size_t i, std::size_t j) const {
    if (fault_ == Fault::mask_by_sign) return G[i] - G[j] <= 0 ? std::exp(G[i] - G[j]) : 0;
    if (fault_ == Fault::mask_after_exp) return std::exp(G[i] - G[j]) * (j <= i ? 1.0f : 0.0f);
    if (j > i) return 0;
    if (fault_ == Fault::decay_as_two_exponentials) return std::exp(G[i]) * std::exp(-G[j]);
    return std::exp(G[i] - G[j]);
  }

  /// (I - N)^-1 R, for a strictly lower triangular N.
  Matrix solve(Matrix N, Matrix R) const {
    if (fault_ != Fault::inverse_by_squaring) {
      for (std::size_t i = 0; i < R.size(); ++i) add(R[i], 1, times(N[i], R, V_));
      return R;
    }
    for (std::size_t power = 1; power < N.size(); power *= 2, N = times(N, N)) {
      const Matrix NR = times(N, R);  // (I + N)(I + N^2)(I + N^4)...
      for (std::size_t i = 0; i < R.size(); ++i) add(R[i], 1, NR[i]);
    }
    return R;
  }

  void store_output(std::int64_t t, const Vector& row) const {
    const View o = call_.result("o");
    for (std::int64_t j = 0; j < V_; ++j) {
      const std::int64_t i = b_ * o.strides[0] + t * o.strides[1] + h_ * o.strides[2] + j;
      const double stale = fault_ == Fault::output_accumulated ? core::load(o.dtype, o.data, i) : 0;
      core::store(o.dtype, o.data, i, stale + call_.scale.value_or(1) * row[j]);
    }
  }

  /// Writes the outputs of C tokens, and returns the state after them.
  Matrix run_chunk(std::int64_t first, std::size_t C, const Matrix& S) const {
    Matrix Q(C);
    Matrix K(C);
    Matrix R(C);
    Matrix N(C, Vector(C));
    Vector G(C);
    for (std::size_t i = 0; i < C; ++i) {
      const std::int64_t t = first + i;
      float beta = load("beta", t, h_, 1)[0];
      if (fault_ == Fault::beta_rounded) beta = core::round_to(DType::bfloat16, beta);
      Q[i] = load_key("q", t);
      K[i] = load_key("k", t);
      G[i] = (i > 0 ? G[i - 1] : 0) + load("g", t, h_, 1)[0];
      R[i] = Vector(V_);
      add(R[i], beta, load("v", t, h_, V_));
      add(R[i], -beta * std::exp(G[i]), times(K[i], S, V_));
      for (std::size_t j = 0; j < i; ++j) N[i][j] = -beta * decay(G, i, j) * dot(K[i], K[j]);
    }
    const Matrix U = solve(N, R);

    const bool skips = fault_ == Fault::carried_state_skips_a_gate && C > 1;
    Matrix next(K_, Vector(V_));
    for (std::int64_t r = 0; r < K_; ++r) add(next[r], std::exp(G[C - (skips ? 2 : 1)]), S[r]);
    for (std::size_t i = 0; i < C; ++i) {
      Vector o(V_);
      add(o, std::exp(G[i]), times(Q[i], S, V_));
      for (std::size_t j = 0; j < C; ++j) add(o, decay(G, i, j) * dot(Q[i], K[j]), U[j]);
      store_output(first + i, o);
      for (std::int64_t r = 0; r < K_; ++r) add(next[r], decay(G, C - 1, i) * K[i][r], U[i]);
    }
    return fault_ == Fault::tail_misses_state && C < kChunk ? S : next;
  }

  void run_sequence(std::int64_t begin, std::int64_t end) const {
    if (fault_ == Fault::empty_sequence_skipped && begin == end) return;
    const ConstView h0 = call_.input("h0");
    const bool forgets = fault_ == Fault::step_forgets_state && end - begin == 1;
    Matrix S(K_, Vector(V_));
    for (std::int64_t i = 0; h0 && !forgets && i < K_ * V_; ++i) {
      S[i / V_][i % V_] = core::load(h0.dtype, h0.data, state_index(i / V_, i % V_));
    }
    for (std::int64_t t = begin; t < end; t += kChunk) {
      S = run_chunk(t, std::min(kChunk, end - t), S);
    }
    if (fault_ == Fault::mask_by_product && end < call_.input("v").shape[1]) {
      add(S[0], 0, load("v", end, h_, V_));  // The last chunk loads a token too many.
    }
    const View ht = call_.result("ht");
    for (std::int64_t i = 0; ht && i < K_ * V_; ++i) {
      double x = S[i / V_][i % V_];
      if (fault_ == Fault::state_handed_on_in_16_bits) x = core::round_to(DType::bfloat16, x);
      core::store(ht.dtype, ht.data, state_index(i / V_, i % V_), x);
    }
  }

  const verify::Call& call_;
  Fault fault_;
  std::int64_t K_;
  std::int64_t V_;
  std::int64_t n_ = 0;  ///< The sequence at hand,
  std::int64_t b_ = 0;  ///< its batch item,
  std::int64_t h_ = 0;  ///< and the value head.
};

}  // namespace chunkwise::tests
