// The decode step of linear attention with a decay. The labels are those of docs/retention.md.
#include <cmath>

#include "cuda/recurrent/linear.cuh"
#include "cuda/recurrent/step.cuh"

namespace chunkwise::kernels::linear {
namespace {

struct Call : CommonCall {
  Decay decay;
};

template <int kWarpRows>
struct Rule : ColumnRule<kWarpRows, 2> {
  Call call;
  int group = static_cast<int>(call.group());

  CW_DEVICE void token(auto& S, auto& x, const Row& row, int column) const {
    const Row keys{row.batch, row.token, static_cast<int>(row.head) / group};
    const float v = entry_or_zero(call.v, row, column);
    const typename Rule::Entries own[] = {{call.q, keys}, {call.k, keys}};
    // Near 1, gamma would round the same way at every step, and drift. gamma - 1 keeps its digits.
    const float log_gamma = call.decay.of_token(row);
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

Launches step(const CommonCall& call, const Decay& decay) {
  return step_by_columns<Rule, kLargestKey>(Call{call, decay});
}

}  // namespace chunkwise::kernels::linear
