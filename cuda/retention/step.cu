// Retention's decode step. The labels are those of docs/retention.md.
#include "cuda/common/step.cuh"

#include <cmath>

#include "cuda/retention/call.cuh"

namespace chunkwise::kernels::retention {
namespace {

template <int kWarpRows>
struct Rule : ColumnRule<kWarpRows, 2> {
  Call call;

  CW_DEVICE void token(auto& S, auto& x, const Row& row, int column) const {
    const float v = entry_or_zero(call.v, row, column);
    const typename Rule::Entries own[] = {{call.q, row}, {call.k, row}};
    const float gamma = std::exp(call.decays.log(row.head));
    this->share(x, own);

    const auto& [q, k] = x;
    S.scale(gamma);
    S.write(k, v);                                                   // (R1)
    write_output(call.o, row, column, S, call.scale() * S.read(q));  // (R2)
  }
};

}  // namespace

Launches step(const Call& call) { return step_by_columns<Rule, linear::kLargestKey>(call); }

}  // namespace chunkwise::kernels::retention
