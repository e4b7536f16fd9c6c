// IPLR's decode step. The labels are those of docs/iplr.md.
#include "cuda/recurrent/step.cuh"

#include "cuda/iplr/call.cuh"

namespace chunkwise::kernels::iplr {
namespace {

template <int kWarpRows>
struct Rule : ColumnRule<kWarpRows, 4> {
  Call call;

  CW_DEVICE void token(auto& S, auto& x, const Row& row, int column) const {
    const float v = entry_or_zero(call.v, row, column);
    this->share(x, {{call.q, row}, {call.k, row}, {call.a, row}, {call.b, row}});

    const auto& [q, k, a, b] = x;
    S.write(b, S.read(a));  // (I1)
    S.write(k, v);
    write_output(call.o, row, column, S, call.scale() * S.read(q));  // (I2)
  }
};

}  // namespace

Launches step(const Call& call) { return step_by_columns<Rule, 256>(call); }

}  // namespace chunkwise::kernels::iplr
