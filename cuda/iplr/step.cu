// IPLR's decode step. The labels are those of docs/iplr.md.
#include "cuda/common/step.cuh"

#include "cuda/iplr/call.cuh"

namespace chunkwise::kernels::iplr {
namespace {

template <int kWarpRows>
struct Rule : ColumnRule<kWarpRows, 4> {
  Call call;

  CW_DEVICE void token(auto& S, auto& x, const Row& row, int column) const {
    const float v = value_at(call.v, row, column);
    this->load(x, 0, call.q, row, call.scale());
    this->load(x, 1, call.k, row);
    this->load(x, 2, call.a, row);
    this->load(x, 3, call.b, row);
    sync_block();

    const auto& [q, k, a, b] = x;
    S.write(b, S.read(a));  // (I1)
    S.write(k, v);
    write_output(call.o, row, column, S, S.read(q));  // (I2)
  }
};

}  // namespace

Launches step(const Call& call) { return step_by_columns<Rule, 256>(call); }

}  // namespace chunkwise::kernels::iplr
