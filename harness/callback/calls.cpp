#include "harness/callback/calls.hpp"

#include "core/checks.hpp"
#include "harness/support/text.hpp"

namespace chunkwise::harness {
namespace {

/// Copies a view into the case, unless it stands for an absent tensor.
void add(Case& c, const std::string& name, const ConstView& view, bool as_result) {
  if (!view) return;
  const TensorSpec* spec = c.op->find(name);
  if (!spec || spec->is_result() != as_result) {
    core::refuse(as_result ? "results" : "inputs", concat("those of ", c.op->name),
                 printable(name));
  }
  const auto rank = static_cast<int>(spec->axes.size());
  const core::DTypes integers{DType::int32, DType::int64};
  const core::DTypes dtypes = spec->kind == Kind::offsets ? integers : core::kFloatingTypes;
  core::check_input(name, view,
                    {"laid out as in a case file", rank, view.shape, dtypes, Device::cpu},
                    core::Need::required);
  c.tensors.emplace(name, view);
  if (!as_result) check_finite(name, c[name]);
}

}  // namespace

Case case_of(const verify::Call& call) {
  Case c{.op = &operator_for(call.op, /*has_g=*/static_cast<bool>(call.input("g"))),
         .settings = {call.scale, call.use_qk_l2norm, call.state_v_first, call.use_norm}};
  for (const Flag& flag : kFlags) {
    if (flag.is_default_in(c.settings) || c.op->has_flag(flag.name)) continue;
    core::refuse(flag.name, concat("the default, as ", c.op->name, " has no such option"),
                 "the other");
  }
  for (const auto& [name, view] : call.inputs) add(c, name, view, /*as_result=*/false);
  for (const auto& [name, view] : call.results) add(c, name, view, /*as_result=*/true);
  return c;
}

void write_results(const Case& c, const verify::Call& call) {
  for (const auto& [name, view] : call.results) copy(c[name].view(), view);
}

}  // namespace chunkwise::harness
