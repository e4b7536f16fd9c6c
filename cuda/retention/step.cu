// Retention's decode step. The labels are those of docs/retention.md.
#include "cuda/recurrent/step.cuh"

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
    // Near 1, gamma would round the same way at every step, and drift. gamma - 1 keeps its digits.
    const float log_gamma = call.decays.log(row.head);
    const bool is_slow = log_gamma > -0.5f;
    const float keep = is_slow ? 1.0f : 0.0f;
    const float change = is_slow ? std::expm1(log_gamma) : std::exp(log_gamma);
    this->share(x, own);

    const auto& [q, k] = x;
    S.fade_and_write(keep, change, k, v);                            // (R1)
    write_output(call.o, row, column, S, call.scale() * S.read(q));  // (R2)
  }
};

}  // namespace

Launches step(const Call& call) { return step_by_columns<Rule, linear::kLargestKey>(call); }

}  // namespace chunkwise::kernels::retention
