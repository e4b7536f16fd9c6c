#include "harness/operators/operator.hpp"

#include <algorithm>
#include <array>
#include <stdexcept>

#include "harness/judge/stages.hpp"
#include "harness/operators/based.hpp"
#include "harness/operators/delta_rule.hpp"
#include "harness/operators/iplr.hpp"
#include "harness/operators/path.hpp"
#include "harness/operators/retention.hpp"
#include "harness/support/text.hpp"

namespace chunkwise::harness {

std::span<const Operator> operators() {
  static const std::array table = [] {
    std::array rows{
        delta_rule(), gated_delta_rule(), iplr(), retention(), based(), path(),
    };
    for (Operator& op : rows) op.stage_tensors = stage_tensors_of(op);
    return rows;
  }();
  return table;
}

const Operator& operator_named(std::string_view name) {
  std::string known;
  for (const Operator& op : operators()) {
    if (op.name == name) return op;
    known += (known.empty() ? "" : ", ") + op.name;
  }
  throw std::invalid_argument(
      concat("op: expected one of ", known, "; got \"", printable(name), "\""));
}

const Operator& operator_for(std::string_view name, bool has_g) {
  return operator_named(name == "delta_rule" && has_g ? "gated_delta_rule" : name);
}

const TensorSpec* Operator::find(std::string_view tensor) const {
  for (const std::vector<TensorSpec>* specs : {&tensors, &stage_tensors}) {
    const auto found = std::ranges::find(*specs, tensor, &TensorSpec::name);
    if (found != specs->end()) return &*found;
  }
  return nullptr;
}

bool Operator::has_flag(std::string_view flag) const {
  return std::ranges::count(flags, flag) != 0;
}

bool Operator::groups_heads() const { return std::ranges::count(find("o")->axes, Axis::HV) != 0; }

bool Operator::groups_queries() const { return std::ranges::count(find("q")->axes, Axis::HV) != 0; }

std::vector<TensorSpec> with_gradients(std::vector<TensorSpec> tensors) {
  for (const auto& [name, role, kind, axes, only_if_gated] : std::vector(tensors)) {
    constexpr std::array kWithout{Kind::offsets, Kind::map, Kind::head_decay, Kind::cache};
    if (std::ranges::count(kWithout, kind) != 0) continue;
    const Role its_role = role == Role::input ? Role::gradient : Role::incoming;
    tensors.push_back({"d" + name, its_role, kind, axes, only_if_gated});
  }
  return tensors;
}

}  // namespace chunkwise::harness
