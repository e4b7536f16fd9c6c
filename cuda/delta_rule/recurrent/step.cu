// The delta rule's decode step. The labels are those of docs/delta-rule.md.
#include "cuda/common/step.cuh"

#include <cmath>

#include "cuda/delta_rule/call.cuh"

namespace chunkwise::kernels::delta_rule {
namespace {

template <int kWarpRows>
struct Rule : ColumnRule<kWarpRows, 2> {
  Call call;

  CW_DEVICE void token(auto& S, auto& x, const Row& row, int column) const {
    const Row keys{row.batch, row.token,
                   static_cast<int>(row.head) / static_cast<int>(call.group())};
    const float v = value_at(call.v, row, column);
    const float beta = row.get(call.beta);
    const float g = call.gated ? row.get(call.g) : 0.0f;
    this->load(x, 0, call.q, keys, call.scale(), call.normalize);
    this->load(x, 1, call.k, keys, 1, call.normalize);
    sync_block();

    const auto& [q, k] = x;
    S.scale(std::exp(g));
    S.write(k, beta * (v - S.read(k)));               // (D1), (D2)
    write_output(call.o, row, column, S, S.read(q));  // (D3)
  }
};

}  // namespace

Launches step(const Call& call) { return step_by_columns<Rule, 256>(call); }

}  // namespace chunkwise::kernels::delta_rule
