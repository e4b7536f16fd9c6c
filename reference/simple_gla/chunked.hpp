// Simple GLA a chunk at a time: the parallel form on each chunk in turn. Real is double or float.
#pragma once

#include <utility>
#include <vector>

#include "reference/rewind.hpp"
#include "reference/simple_gla/parallel.hpp"

namespace chunkwise::reference::simple_gla {

/// Runs the tokens from the state S, C at a time.
template <class Real>
Outputs<Real> chunked_forward(const Tokens<Real>& x, const Gates& g, Matrix<Real> S, Index C,
                              const Rounding<Real>& round) {
  Matrix<Real> O(x.size(), S.cols());
  for (const Run& chunk : linear_attention::runs(x.size(), C)) {
    Outputs<Real> out = parallel_forward(x[chunk], chunk.of(g), S, round);
    chunk.of(O) = out.O;
    S = std::move(out.S);
  }
  return {std::move(O), std::move(S)};
}

/// The gradients of that run, given dO for its outputs and E for its final state.
template <class Real>
Gradients<Real> chunked_backward(const Tokens<Real>& x, const Gates& g, const Matrix<Real>& S,
                                 const Matrix<Real>& dO, Matrix<Real> E, Index C,
                                 const Rounding<Real>& round) {
  const std::vector<Run> chunks = linear_attention::runs(x.size(), C);
  Tokens<Real> d = x.zeros_like();
  Vector<Real> dg(x.size());
  const auto next = [&](Index i, const Matrix<Real>& before) {
    return retention::state_after(x[chunks[i]], Decay<Real>(chunks[i].of(g)), before, round);
  };
  rewind(S, std::ssize(chunks), C, next, [&](Index i, const Matrix<Real>& before) {
    const Run& chunk = chunks[i];
    auto own = parallel_backward<Real>(x[chunk], chunk.of(g), before, chunk.of(dO), E, round);
    chunk.of(d.Q) = own.tokens.Q;
    chunk.of(d.K) = own.tokens.K;
    chunk.of(d.V) = own.tokens.V;
    chunk.of(dg) = own.g;
    E = std::move(own.S);
  });
  return {{std::move(d), std::move(E)}, std::move(dg)};
}

}  // namespace chunkwise::reference::simple_gla
