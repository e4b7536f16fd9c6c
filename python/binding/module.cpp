// The table of operators, and the calls of its rows.
#include <algorithm>
#include <cstdint>
#include <ranges>

#include "core/checks.hpp"
#include "harness/judge/stages.hpp"
#include "harness/support/text.hpp"
#include "python/binding/binding.hpp"

namespace chunkwise::python {

using harness::concat;
using harness::Pass;

std::optional<DType> find_dtype(std::string_view name) {
  using enum DType;
  for (const DType dtype : {bfloat16, float32, float16, float64, int32, int64}) {
    if (name_of(dtype) == name) return dtype;
  }
  return std::nullopt;
}

DType dtype_named(std::string_view argument, std::string_view name) {
  if (const std::optional dtype = find_dtype(name)) return *dtype;
  core::refuse(argument, "float64, float32, bfloat16 or float16, or int32 or int64 offsets", name);
}

View view_of(std::string_view name, nb::handle tuple) {
  const auto fields = nb::cast<nb::tuple>(tuple);
  const auto shape = nb::cast<nb::tuple>(fields[3]);
  const auto strides = nb::cast<nb::tuple>(fields[4]);
  const auto rank = static_cast<int>(shape.size());
  if (rank < 1 || rank > kMaxRank) {
    core::refuse(name, concat("1 to ", kMaxRank, " dimensions"), concat(rank));
  }
  View view{.data = PyLong_AsVoidPtr(fields[0].ptr()),
            .dtype = dtype_named(name, nb::cast<std::string_view>(fields[1])),
            .device = nb::cast<int>(fields[2]) < 0 ? Device::cpu : Device::cuda,
            .rank = rank};
  for (int i = 0; i < rank; ++i) {
    view.shape[i] = nb::cast<std::int64_t>(shape[i]);
    view.strides[i] = nb::cast<std::int64_t>(strides[i]);
  }
  return view;
}

nb::tuple tuple_of(const ConstView& view) {
  const auto first = [&](const auto& all) {
    return nb::tuple(nb::cast(harness::Shape(all.begin(), all.begin() + view.rank)));
  };
  return nb::make_tuple(reinterpret_cast<std::uintptr_t>(view.data), name_of(view.dtype), -1,
                        first(view.shape), first(view.strides));
}

Call::Call(std::string_view op_name, const nb::dict& tensors, std::optional<double> scale,
           const nb::dict& flags)
    : op(harness::operator_for(op_name, tensors.contains("g"))) {
  for (const auto& [key, tuple] : tensors) {
    const auto name = nb::cast<std::string_view>(key);
    const harness::TensorSpec* const spec = op.find(name);
    if (!spec) core::refuse(name, concat("a tensor of ", op.name), "another");
    names.emplace_back(spec->name);
    views.emplace(name, view_of(name, tuple));
  }
  settings.scale = scale;
  for (const harness::Flag& flag : harness::kFlags) {
    settings.*flag.member = nb::cast<bool>(flags[nb::str(flag.name.data(), flag.name.size())]);
    if (flag.is_default_in(settings) || op.has_flag(flag.name)) continue;
    core::refuse(flag.name, concat("the default, as ", op.name, " has no such option"), "another");
  }
}

Call Call::at(const nb::list& addresses) const {
  if (addresses.size() != names.size()) {
    core::refuse("addresses", concat(names.size()), concat(addresses.size()));
  }
  Call moved = *this;
  for (std::size_t i = 0; i < names.size(); ++i) {
    moved.views.find(names[i])->second.data = PyLong_AsVoidPtr(addresses[i].ptr());
  }
  return moved;
}

harness::Case Call::copy() const {
  harness::Case c{.op = &op, .settings = settings};
  for (const auto& [name, view] : views) c.tensors.emplace(name, ConstView(view));
  const harness::Sizes sizes = sizes_of(c);
  core::checked_scale(settings.scale, sizes.K);
  core::checked_sequence_count((*this)["cu_seqlens"], sizes.B, sizes.T, Device::cpu);
  return c;
}

namespace {

Pass pass_of(bool backward) { return backward ? Pass::backward : Pass::forward; }

reference::Form form_named(std::string_view name) {
  if (name == "recurrent") return reference::Form::recurrent;
  if (name == "chunked") return reference::Form::chunked;
  if (name == "parallel") return reference::Form::parallel;
  core::refuse("form", "recurrent, chunked or parallel", name);
}

reference::Options reference_options(std::string_view form, std::int64_t chunk_size,
                                     std::string_view arithmetic, int threads) {
  if (chunk_size < 1) core::refuse("chunk_size", "at least 1", concat(chunk_size));
  return {form_named(form), chunk_size, dtype_named("arithmetic", arithmetic), {}, threads};
}

void run_reference(const Call& call, bool backward, const reference::Options& options) {
  call.op.run_reference(call, pass_of(backward), options);
}

harness::Shapes stage_shapes(const Call& call, const reference::Options& options) {
  const harness::Case c = call.copy();
  harness::Settings settings = call.settings;
  settings.chunk_size = options.chunk_size;
  return harness::stage_shapes(call.op, sizes_of(c), sequence_lengths(c), settings);
}

void run_stages(Call call, const reference::Options& options) {
  call.settings.chunk_size = options.chunk_size;
  harness::Case c = call.copy();
  harness::run_stages(c, options);
  for (const auto& spec : results_of(c)) harness::copy(c[spec.name].view(), call[spec.name]);
}

/// The bytes of workspace for a pass, and those that the forward pass saves.
nb::tuple plan_cuda(const Call& call, bool backward, int checkpoint_level, bool deterministic) {
  const cuda::Plan plan = call.op.plan_cuda(
      call, {.checkpoint_level = checkpoint_level, .deterministic = deterministic});
  return nb::make_tuple(backward ? plan.backward_workspace : plan.forward_workspace, plan.saved);
}

void* at(std::uintptr_t address) {
  return reinterpret_cast<void*>(address);  // NOLINT(performance-no-int-to-ptr)
}

void run_cuda(const Call& call, bool backward, int checkpoint_level, bool deterministic,
              std::uintptr_t workspace, std::size_t workspace_bytes, std::uintptr_t saved,
              std::size_t saved_bytes, std::uintptr_t stream) {
  call.op.run_cuda(call, pass_of(backward),
                   {{at(workspace), workspace_bytes}, {at(saved), saved_bytes}, at(stream)},
                   {.checkpoint_level = checkpoint_level, .deterministic = deterministic});
}

void validate_offsets(nb::handle tuple, std::int64_t tokens, std::uintptr_t stream) {
  const View offsets = view_of("cu_seqlens", tuple);
  const nb::gil_scoped_release release;
  if (offsets.device == Device::cuda) {
    cuda::validate_offsets(offsets, tokens, at(stream));
  } else {
    core::check_offsets_view(offsets, Device::cpu);
    core::check_offsets(core::read_offsets(offsets), tokens);
  }
}

void bind_table(nb::module_& module) {
  using harness::Axis, harness::Kind, harness::Operator, harness::Role, harness::TensorSpec;
  // clang-format off
  nb::enum_<Axis>(module, "Axis")
      .value("B", Axis::B).value("T", Axis::T).value("H", Axis::H).value("HV", Axis::HV)
      .value("K", Axis::K).value("V", Axis::V).value("N", Axis::N).value("offsets", Axis::offsets)
      .value("F", Axis::F).value("moments", Axis::moments);
  nb::enum_<Role>(module, "Role")
      .value("input", Role::input).value("output", Role::output)
      .value("incoming", Role::incoming).value("gradient", Role::gradient);
  nb::enum_<Kind>(module, "Kind")
      .value("vector", Kind::vector).value("scalar", Kind::scalar)
      .value("log_decay", Kind::log_decay).value("state", Kind::state)
      .value("normalizer", Kind::normalizer).value("map", Kind::map)
      .value("head_decay", Kind::head_decay).value("direction", Kind::direction)
      .value("cache", Kind::cache).value("offsets", Kind::offsets);
  // clang-format on
  nb::class_<TensorSpec>(module, "TensorSpec")
      .def_ro("name", &TensorSpec::name)
      .def_ro("role", &TensorSpec::role)
      .def_ro("kind", &TensorSpec::kind)
      .def_ro("axes", &TensorSpec::axes)
      .def_ro("only_if_gated", &TensorSpec::only_if_gated)
      .def_prop_ro("is_optional", &TensorSpec::is_optional)
      .def_prop_ro("is_extra", &TensorSpec::is_extra);
  nb::class_<Operator>(module, "Operator")
      .def_ro("name", &Operator::name)
      .def_ro("tensors", &Operator::tensors)
      .def_prop_ro("saves_states", [](const Operator& op) { return op.kernels.saves_states; })
      .def_prop_ro("saves_output", [](const Operator& op) { return op.kernels.saves_output; });
  module.def("operators", [] {
    return std::vector<Operator>(harness::operators().begin(), harness::operators().end());
  });
}

void bind_calls(nb::module_& module) {
  nb::class_<reference::Options>(module, "ReferenceOptions").def(nb::new_(&reference_options));
  nb::class_<Call>(module, "Call")
      .def(nb::init<std::string_view, const nb::dict&, std::optional<double>, const nb::dict&>(),
           nb::arg("op"), nb::arg("tensors"), nb::arg("scale").none(), nb::arg("flags"))
      .def("at", &Call::at)
      .def("run_reference", &run_reference, WithoutGil())
      .def("stage_shapes", &stage_shapes, WithoutGil())
      .def("run_stages", &run_stages, WithoutGil())
      .def("plan_cuda", &plan_cuda)
      .def("run_cuda", &run_cuda, WithoutGil());
  module.def("validate_offsets", &validate_offsets);
}

}  // namespace
}  // namespace chunkwise::python

NB_MODULE(_native, module) {           // NOLINT: the names and casts are the macro's.
  nanobind::set_leak_warnings(false);  // PyTorch keeps objects of ours alive past the exit.
  module.attr("version") = CHUNKWISE_VERSION;
  chunkwise::python::bind_table(module);
  chunkwise::python::bind_calls(module);
  chunkwise::python::bind_verify(module);
  chunkwise::python::bind_files(module);
}
