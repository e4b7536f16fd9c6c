// Turns a call on tensors into short runs of tokens of one head, and puts their results back.

#include <cstdint>
#include <utility>
#include <vector>

#include "chunkwise/delta_rule.hpp"
#include "chunkwise/reference.hpp"
#include "chunkwise/tensor.hpp"
#include "core/checks.hpp"
#include "core/operators.hpp"
#include "reference/delta_rule/chunked.hpp"
#include "reference/delta_rule/head.hpp"
#include "reference/delta_rule/recurrent.hpp"
#include "reference/heads.hpp"
#include "reference/matrix.hpp"
#include "reference/normalize.hpp"
#include "reference/options.hpp"
#include "reference/rewind.hpp"
#include "reference/rounding.hpp"
#include "reference/sequences.hpp"
#include "reference/slices.hpp"
#include "reference/stages.hpp"
#include "reference/threads.hpp"

namespace chunkwise::reference {
namespace {

using delta_rule::Gradients;
using delta_rule::Outputs;
using delta_rule::Tokens;

/// What the value heads of a key head share, over one run of tokens.
template <class Real>
struct Keys {
  Keys(const DeltaRuleArgs& args, const TokensOf& run, const Rounding<Real>& round)
      : q(load<Real>(args.q, run), args.use_qk_l2norm, round),
        k(load<Real>(args.k, run), args.use_qk_l2norm, round) {}

  /// The tokens of one of those value heads.
  Tokens<Real> with_values(const DeltaRuleArgs& args, const TokensOf& values, Real scale) const {
    return {.Q = scale * q.rows(),
            .K = k.rows(),
            .V = load<Real>(args.v, values),
            .beta = load<Real>(args.beta, values),
            .g = load<Real>(args.g, values)};
  }

  Normalized<Real> q, k;
};

/// The tokens of a value head.
template <class Real>
Tokens<Real> tokens_of(const DeltaRuleArgs& args, const core::Shape& shape,
                       const linear_attention::Head<Real>& head) {
  const TokensOf keys{head.tokens.span, head.tokens.head / (shape.HV / shape.H)};
  return Keys<Real>(args, keys, head.round).with_values(args, head.tokens, head.scale);
}

/// The state after the tokens, by the form of the options.
template <class Real>
Matrix<Real> run_state(const Tokens<Real>& x, const Matrix<Real>& S, const Options& options,
                       const Rounding<Real>& round) {
  if (options.form == Form::recurrent) return recurrent_state(x, S);
  return chunked_state(x, S, options.chunk_size, round);
}

/// A valid call, in the arithmetic of Real.
template <class Real>
class Call {
 public:
  Call(const DeltaRuleArgs& args, const core::Shape& shape, const Options& options)
      : args_(args),
        shape_(shape),
        options_(options),
        sequences_(args.cu_seqlens, shape.T),
        run_length_(run_length(options)),
        round_(operand_type(options)),
        scale_(static_cast<Real>(shape.scale)) {}

  void forward() const {
    for_each_head(shape_.N, shape_.HV, options_.threads,
                  [this](std::int64_t n, std::int64_t h) { forward_value_head(n, h); });
    sequences_.zero_padding(args_.o);
  }

  void backward() const {
    for_each_head(shape_.N, shape_.H, options_.threads,
                  [this](std::int64_t n, std::int64_t h) { backward_key_head(n, h); });
    for (const View& result : {args_.dq, args_.dk, args_.dv, args_.dbeta, args_.dg}) {
      sequences_.zero_padding(result);
    }
  }

 private:
  /// The states of the value heads that share a key head, or their gradients.
  using States = std::vector<Matrix<Real>>;

  void forward_value_head(std::int64_t n, std::int64_t h) const {
    const Span sequence = sequences_[n];
    Matrix<Real> S = load<Real>(args_.h0, state_of(n, h));
    for (Index i = 0; i < sequence.run_count(run_length_); ++i) {
      const Span run = sequence.run(i, run_length_);
      Outputs<Real> out = run_forward(load_tokens(load_keys({run, h / group()}), {run, h}), S);
      store(args_.o, TokensOf{run, h}, out.O);
      S = std::move(out.S);
    }
    store(args_.ht, state_of(n, h), S);
  }

  /// One task has all the value heads of a key head, so that dq and dk are summed in a fixed order.
  void backward_key_head(std::int64_t n, std::int64_t key_head) const {
    const Span sequence = sequences_[n];
    const auto state = [&](Index j) { return state_of(n, key_head * group() + j); };
    States S;
    States E;
    for (Index j = 0; j < group(); ++j) {
      S.push_back(load<Real>(args_.h0, state(j)));
      E.push_back(load<Real>(args_.dht, state(j)));
    }
    const auto next = [&](Index i, const States& before) {
      return group_states({sequence.run(i, run_length_), key_head}, before);
    };
    const auto visit = [&](Index i, const States& before) {
      group_backward({sequence.run(i, run_length_), key_head}, before, E);
    };
    rewind(std::move(S), sequence.run_count(run_length_), run_length_, next, visit);
    for (Index j = 0; j < group(); ++j) store(args_.dh0, state(j), E[j]);
  }

  /// The states after one run of a key head.
  States group_states(const TokensOf& run, States S) const {
    const Keys<Real> keys = load_keys(run);
    for (Index j = 0; j < group(); ++j) {
      S[j] =
          run_state(load_tokens(keys, {run.span, run.head * group() + j}), S[j], options_, round_);
    }
    return S;
  }

  /// Writes the gradients of one run of a key head, and takes E back to the run's start.
  void group_backward(const TokensOf& run, const States& S, States& E) const {
    const Keys<Real> keys = load_keys(run);
    Matrix<Real> dQ = Matrix<Real>::Zero(run.span.length, shape_.K);
    Matrix<Real> dK = dQ;
    for (Index j = 0; j < group(); ++j) {
      const TokensOf values{run.span, run.head * group() + j};
      const Matrix<Real> dO = round_(load<Real>(args_.d_o, values));
      Gradients<Real> d = run_backward(load_tokens(keys, values), S[j], dO, E[j]);
      dQ += scale_ * d.tokens.Q;
      dK += d.tokens.K;
      store(args_.dv, values, d.tokens.V);
      store(args_.dbeta, values, d.tokens.beta);
      store(args_.dg, values, d.tokens.g);
      E[j] = std::move(d.S);
    }
    store(args_.dq, run, keys.q.raw_gradient(dQ));
    store(args_.dk, run, keys.k.raw_gradient(dK));
  }

  Outputs<Real> run_forward(const Tokens<Real>& x, const Matrix<Real>& S) const {
    if (options_.form == Form::recurrent) return recurrent_forward(x, S);
    return chunked_forward(x, S, options_.chunk_size, round_);
  }

  Gradients<Real> run_backward(const Tokens<Real>& x, const Matrix<Real>& S, const Matrix<Real>& dO,
                               const Matrix<Real>& E) const {
    if (options_.form == Form::recurrent) return recurrent_backward(x, S, dO, E);
    return chunked_backward(x, S, dO, E, options_.chunk_size, round_);
  }

  Keys<Real> load_keys(const TokensOf& run) const { return {args_, run, round_}; }

  Tokens<Real> load_tokens(const Keys<Real>& keys, const TokensOf& values) const {
    return keys.with_values(args_, values, scale_);
  }

  StateOf state_of(std::int64_t n, std::int64_t h) const {
    return {n, h, shape_.K, shape_.V, args_.state_v_first};
  }

  /// The value heads of each key head.
  std::int64_t group() const { return shape_.HV / shape_.H; }

  DeltaRuleArgs args_;
  core::Shape shape_;
  Options options_;
  Sequences sequences_;
  Index run_length_;
  Rounding<Real> round_;
  Real scale_;
};

core::Shape checked_shape(const DeltaRuleArgs& args, core::Pass pass, const Options& options) {
  check_options_without_parallel(options, "the delta rule");
  return core::validate(args, pass, Device::cpu);
}

}  // namespace

void forward(const DeltaRuleArgs& args, const Options& options) {
  const core::Shape shape = checked_shape(args, core::Pass::forward, options);
  if (options.arithmetic == DType::float64) {
    Call<double>(args, shape, options).forward();
  } else {
    Call<float>(args, shape, options).forward();
  }
}

void backward(const DeltaRuleArgs& args, const Options& options) {
  const core::Shape shape = checked_shape(args, core::Pass::backward, options);
  if (options.arithmetic == DType::float64) {
    Call<double>(args, shape, options).backward();
  } else {
    Call<float>(args, shape, options).backward();
  }
}

void wy_factors(const DeltaRuleArgs& args, const WyFactors& factors, const Options& options) {
  const core::Shape shape = checked_shape(args, core::Pass::plan, options);
  write_wy_factors(args, shape, factors, options, [&](const auto& chunk) {
    return chunk_factors(tokens_of(args, shape, chunk), chunk.round);
  });
}

void chunk_states(const DeltaRuleArgs& args, const View& states, const Options& options) {
  const core::Shape shape = checked_shape(args, core::Pass::plan, options);
  write_chunk_states(args, shape, states, options, [&](const auto& chunk, const auto& S) {
    return run_state(tokens_of(args, shape, chunk), S, options, chunk.round);
  });
}

}  // namespace chunkwise::reference
