// Hands each head of a Based call to the form that was asked for, and puts its results back.

#include "chunkwise/based.hpp"
#include "chunkwise/reference.hpp"
#include "core/operators.hpp"
#include "reference/based/chunked.hpp"
#include "reference/based/normalizer.hpp"
#include "reference/based/parallel.hpp"
#include "reference/based/recurrent.hpp"
#include "reference/heads.hpp"

namespace chunkwise::reference {
namespace {

using namespace linear_attention;
using namespace based;

/// One head of a valid call.
template <class Real>
class Task {
  using Mat = Matrix<Real>;

 public:
  Task(const BasedArgs& args, const Options& options, const Head<Real>& head)
      : args_(args), options_(options), head_(head), x_(head.load_tokens(args)) {
    x_.V = with_column<Real>(x_.V, Vector<Real>::Ones(x_.size()));
  }

  void forward() const {
    const auto [Y, S] = sums(/*needs_state=*/args_.h0 || args_.ht);
    store(args_.o, head_.tokens, args_.use_norm ? normalized(Y) : without_last_column(Y));
    store(args_.z, head_.tokens, last_column(Y));
    store(args_.ht, head_.state, S);
  }

  void backward() const {
    const Mat dO = head_.operand(args_.d_o);
    const Vector<Real> dz = load<Real>(args_.dz, head_.tokens);
    const Mat dY =
        args_.use_norm ? through_normalizer(sums(bool{args_.h0}).O, dO, dz) : with_column(dO, dz);
    Gradients<Real> d =
        gradients(head_.round(dY), /*needs_state=*/args_.h0 || args_.dht || args_.dh0);
    d.tokens.V = without_last_column(d.tokens.V);
    head_.store_gradients(args_, d);
  }

 private:
  Outputs<Real> sums(bool needs_state) const {
    if (options_.form == Form::parallel && !needs_state)
      return {parallel_forward(x_, head_.round), {}};
    if (options_.form == Form::recurrent) return recurrent_forward(x_, state(args_.h0));
    return chunked_forward(x_, state(args_.h0), chunk_size(), head_.round);
  }

  Gradients<Real> gradients(const Mat& dY, bool needs_state) const {
    if (options_.form == Form::parallel && !needs_state)
      return {parallel_backward(x_, dY, head_.round), {}};
    const Mat S = state(args_.h0);
    const Mat E = state(args_.dht);
    if (options_.form == Form::recurrent) return recurrent_backward(x_, S, dY, E);
    return chunked_backward(x_, S, dY, E, chunk_size(), head_.round);
  }

  /// With a state at either end, the parallel form is one chunk as long as the sequence.
  Index chunk_size() const {
    return options_.form == Form::parallel ? x_.size() : options_.chunk_size;
  }

  Mat state(const ConstView& tensor) const { return load<Real>(tensor, head_.state); }

  const BasedArgs& args_;
  const Options& options_;
  const Head<Real>& head_;
  Tokens<Real> x_;
};

StateSize state_size(const core::Shape& shape) { return {based_features(shape.K), shape.V + 1}; }

}  // namespace

void forward(const BasedArgs& args, const Options& options) {
  check_options(options);
  const core::Shape shape = core::validate(args, core::Pass::forward, Device::cpu);
  run_heads(args, shape, state_size(shape), options, {args.o, args.z},
            [&](const auto& head) { Task(args, options, head).forward(); });
}

void backward(const BasedArgs& args, const Options& options) {
  check_options(options);
  const core::Shape shape = core::validate(args, core::Pass::backward, Device::cpu);
  run_heads(args, shape, state_size(shape), options, {args.dq, args.dk, args.dv},
            [&](const auto& head) { Task(args, options, head).backward(); });
}

}  // namespace chunkwise::reference
