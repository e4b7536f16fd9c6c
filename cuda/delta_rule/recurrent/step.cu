// The delta rule's decode step. The labels are those of docs/delta-rule.md.
#include "cuda/recurrent/step.cuh"

#include <cmath>

#include "cuda/delta_rule/call.cuh"

namespace chunkwise::kernels::delta_rule {
namespace {

template <int kWarpRows>
struct Rule : ColumnRule<kWarpRows, 2> {
  Call call;
  int group = static_cast<int>(call.group());

  CW_DEVICE void token(auto& S, auto& x, const Row& row, int column) const {
    const Row keys{row.batch, row.token, static_cast<int>(row.head) / group};
    const float v = entry_or_zero(call.v, row, column);
    const float beta = row.get(call.beta);
    // With no gate, it reads beta again: a branch here would wait for the loads before it.
    const float g = row.get(call.gated() ? call.decay.g : call.beta);
    this->share(x, {{call.q, keys}, {call.k, keys}});

    const auto& [q, k] = x;
    const float r_k = factor_of(k);
    const float r_q = factor_of(q);
    if (call.gated()) S.scale(std::exp(g));
    S.write(k, r_k * beta * (v - r_k * S.read(k)));                        // (D1), (D2)
    write_output(call.o, row, column, S, call.scale() * r_q * S.read(q));  // (D3)
  }

  /// (D15)
  CW_DEVICE float factor_of(const float* x) const {
    if (!call.normalize) return 1;
    float squares = 0;
    unrolled<kWarpRows>([&](int i) { squares += x[kWarp * i + lane()] * x[kWarp * i + lane()]; });
    return inverse_norm(sum_lanes(squares));
  }
};

}  // namespace

Launches step(const Call& call) { return step_by_columns<Rule, 256>(call); }

}  // namespace chunkwise::kernels::delta_rule
