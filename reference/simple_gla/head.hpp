// What every form of simple GLA sees and gives, for one value head of one sequence.
// The labels in this folder are the equations of docs/simple-gla.md.
#pragma once

#include "reference/linear_attention.hpp"
#include "reference/matrix.hpp"

namespace chunkwise::reference::simple_gla {

using linear_attention::Outputs;
using linear_attention::Run;
using linear_attention::Tokens;

/// The tokens' gates, g. They are double in any arithmetic, so that a decay which float cannot tell
/// from 1 still decays.
using Gates = Vector<double>;

/// Those of linear attention, and that of the gates.
template <class Real>
struct Gradients : linear_attention::Gradients<Real> {
  Vector<Real> g;
};

}  // namespace chunkwise::reference::simple_gla
