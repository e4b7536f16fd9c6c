#include "harness/operators/operator.hpp"

#include <algorithm>

#include "core/registry.hpp"
#include "harness/judge/stages.hpp"
#include "harness/operators/traits.hpp"
#include "harness/support/text.hpp"

namespace chunkwise::harness {
namespace {

/// Makes each tensor that is updated in place an input, and adds an output for its new contents.
void split_updated(std::vector<TensorSpec>& tensors) {
  std::vector<TensorSpec> outputs;
  for (TensorSpec& spec : tensors) {
    if (spec.role != Role::updated) continue;
    TensorSpec& after = outputs.emplace_back(spec);
    after.name += "_after";
    after.role = Role::output;
    after.overwrites = spec.name;
    spec.role = Role::input;
  }
  tensors.insert(tensors.end(), outputs.begin(), outputs.end());
}

template <class Args>
void add_rows(std::vector<Operator>& table) {
  for (const core::Entry& entry : core::entries_of<Args>()) {
    Operator op{entry, traits_of<Args>(entry)};
    split_updated(op.tensors);
    op.stage_tensors = stage_tensors_of(op);
    table.push_back(op);
  }
}

const Operator& row_of(const core::Entry& entry) {
  return *std::ranges::find(operators_and_steps(), entry.name, &Operator::name);
}

}  // namespace

std::span<const Operator> operators_and_steps() {
  static const std::vector<Operator> table = [] {
    std::vector<Operator> rows;
#define CHUNKWISE_ADD(Args) add_rows<Args>(rows);
    CHUNKWISE_CALLS(CHUNKWISE_ADD)
#undef CHUNKWISE_ADD
    return rows;
  }();
  return table;
}

std::span<const Operator> operators() {
  const std::span<const Operator> all = operators_and_steps();
  return {all.begin(), std::ranges::find_if(all, &Operator::is_step)};
}

const Operator& operator_named(std::string_view name) {
  return row_of(core::entry_named(printable(name)));
}

const Operator& operator_for(std::string_view name,
                             const std::function<bool(const std::string&)>& has) {
  return row_of(core::entry_for(printable(name), has));
}

const TensorSpec* Operator::find(std::string_view tensor) const {
  for (const std::vector<TensorSpec>* specs : {&tensors, &stage_tensors}) {
    const auto found = std::ranges::find(*specs, tensor, &TensorSpec::name);
    if (found != specs->end()) return &*found;
  }
  return nullptr;
}

const TensorSpec* Operator::head_decay() const {
  const auto found = std::ranges::find_if(tensors, [](const TensorSpec& spec) {
    return spec.meaning == Meaning::log_decay && !spec.has_tokens();
  });
  return found == tensors.end() ? nullptr : &*found;
}

}  // namespace chunkwise::harness
