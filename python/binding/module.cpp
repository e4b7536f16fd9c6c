// The operators' schemas, and calls of the library. It does not use the harness.
#include <algorithm>
#include <array>
#include <cstdint>
#include <string>

#include "core/checks.hpp"
#include "core/registry.hpp"
#include "python/binding/binding.hpp"

namespace chunkwise::python {
namespace {

using core::Pass;
using std::to_string;

// A setting of each type, from the value that Python gives.

void read(std::string_view /*name*/, nb::handle value, bool& flag) {
  flag = static_cast<bool>(nb::bool_(value));
}

void read(std::string_view name, nb::handle value, std::optional<double>& number) {
  if (nb::try_cast(value, number)) return;
  const std::string type = nb::inst_name(value).c_str();
  throw nb::type_error((std::string(name) + ": expected a number, got " + type).c_str());
}

void read(std::string_view name, nb::handle value, std::optional<std::int64_t>& count) {
  if (nb::try_cast(value, count)) return;
  const std::string type = nb::inst_name(value).c_str();
  throw nb::type_error((std::string(name) + ": expected an integer, got " + type).c_str());
}

core::Settings settings_of(const nb::dict& given) {
  core::Settings settings;
  for (const auto& [key, value] : given) {
    const auto name = nb::cast<std::string>(key);
    const auto* setting = std::ranges::find(core::kSettings, name, &core::Setting::name);
    if (setting == core::kSettings.end()) {
      throw nb::type_error(("unexpected keyword argument '" + name + "'").c_str());
    }
    setting->visit(settings, [&](auto& member) { read(name, value, member); });
  }
  return settings;
}

}  // namespace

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
    core::refuse(name, "1 to " + to_string(kMaxRank) + " dimensions", to_string(rank));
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
    return nb::tuple(nb::cast(std::vector(all.begin(), all.begin() + view.rank)));
  };
  return nb::make_tuple(reinterpret_cast<std::uintptr_t>(view.data), name_of(view.dtype), -1,
                        first(view.shape), first(view.strides));
}

nb::dict dict_of(const core::Settings& settings) {
  nb::dict values;
  for (const core::Setting& setting : core::kSettings) {
    values[nb::cast(setting.name)] = setting.visit(settings, [](auto x) { return nb::cast(x); });
  }
  return values;
}

Call::Call(std::string_view op_name, const nb::dict& tensors, const nb::dict& given)
    : op(core::entry_for(op_name, [&](auto& name) { return tensors.contains(name.c_str()); })) {
  std::vector<std::string> names;
  for (const auto& [key, tuple] : tensors) {
    const std::string& name = names.emplace_back(nb::cast<std::string>(key));
    views.emplace(name, view_of(name, tuple));
  }
  for (const auto& [name, view] : views) {
    positions.push_back(std::ranges::find(names, name) - names.begin());
  }
  settings = settings_of(given);
  op.check(settings);
}

Call Call::at(const nb::list& addresses) const {
  if (addresses.size() != views.size()) {
    core::refuse("addresses", to_string(views.size()), to_string(addresses.size()));
  }
  Call moved = *this;
  auto position = positions.begin();
  for (auto& [name, view] : moved.views) view.data = PyLong_AsVoidPtr(addresses[*position++].ptr());
  return moved;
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
  if (chunk_size < 1) core::refuse("chunk_size", "at least 1", to_string(chunk_size));
  return {form_named(form), chunk_size, dtype_named("arithmetic", arithmetic), {}, threads};
}

void run_reference(const Call& call, bool backward, const reference::Options& options) {
  call.op.run_reference(call, pass_of(backward), options);
}

cuda::Options cuda_options(int checkpoint_level, bool split_sequences, bool deterministic) {
  return {.checkpoint_level = checkpoint_level,
          .split_sequences = split_sequences,
          .deterministic = deterministic};
}

/// The bytes of workspace for a pass, and those that the forward pass saves.
nb::tuple plan_cuda(const Call& call, bool backward, const cuda::Options& options) {
  const cuda::Plan plan = call.op.plan_cuda(call, options);
  return nb::make_tuple(backward ? plan.backward_workspace : plan.forward_workspace, plan.saved);
}

void* at(std::uintptr_t address) {
  return reinterpret_cast<void*>(address);  // NOLINT(performance-no-int-to-ptr)
}

void run_cuda(const Call& call, bool backward, const cuda::Options& options,
              std::uintptr_t workspace, std::size_t workspace_bytes, std::uintptr_t saved,
              std::size_t saved_bytes, std::uintptr_t stream) {
  call.op.run_cuda(call, pass_of(backward),
                   {{at(workspace), workspace_bytes}, {at(saved), saved_bytes}, at(stream)},
                   options);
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

const char* name_of(core::Role role) {
  constexpr std::array kNames{"input", "output", "updated", "incoming", "gradient"};
  return kNames.at(static_cast<std::size_t>(role));
}

const char* name_of(core::TypeRule type) {
  constexpr std::array kNames{"working", "working_or_float32", "float32", "stored", "indices"};
  return kNames.at(static_cast<std::size_t>(type));
}

/// The fields of a Spec of _schemas.py.
nb::dict describe(const core::Schema& schema, const core::TensorSpec& spec) {
  nb::list axes;
  for (const core::Axis axis : spec.axes) axes.append(schema.letter_of(axis));
  nb::dict fields;
  fields["name"] = spec.name;
  fields["role"] = name_of(spec.role);
  fields["axes"] = nb::tuple(axes);
  fields["type"] = name_of(spec.type);
  fields["needs"] = spec.needs;
  fields["has_tokens"] = spec.has_tokens();
  fields["is_state"] = spec.meaning == core::Meaning::state;
  fields["is_optional"] = spec.is_optional();
  fields["is_extra"] = spec.is_extra();
  return fields;
}

/// The fields of a Schema of _schemas.py.
nb::dict describe(const core::Schema& schema) {
  nb::list tensors;
  for (const core::TensorSpec& spec : schema.tensors) tensors.append(describe(schema, spec));
  nb::dict fields;
  fields["name"] = schema.name;
  fields["name_with_gate"] = schema.name_with_gate;
  fields["gate"] = schema.gate() ? schema.gate()->name : "";
  fields["tensors"] = tensors;
  fields["is_step"] = schema.is_step();
  fields["has_scalar_transition"] = schema.has_scalar_transition;
  fields["saves_states"] = schema.kernels.saves_states;
  fields["saves_output"] = schema.kernels.saves_output;
  return fields;
}

void bind_schemas(nb::module_& module) {
  module.def("schemas", [] {
    nb::list all;
    for (const core::Entry& entry : core::entries()) all.append(describe(entry));
    return all;
  });
  module.def("default_settings", [] { return dict_of({}); });
}

void bind_calls(nb::module_& module) {
  nb::class_<reference::Options>(module, "ReferenceOptions").def(nb::new_(&reference_options));
  nb::class_<cuda::Options>(module, "CudaOptions").def(nb::new_(&cuda_options));
  nb::class_<Call>(module, "Call")
      .def(nb::init<std::string_view, const nb::dict&, const nb::dict&>(), nb::arg("op"),
           nb::arg("tensors"), nb::arg("settings"))
      .def("at", &Call::at)
      .def("run_reference", &run_reference, WithoutGil())
      .def("plan_cuda", &plan_cuda)
      .def("run_cuda", &run_cuda, WithoutGil());
  module.def("validate_offsets", &validate_offsets);
}

}  // namespace
}  // namespace chunkwise::python

NB_MODULE(_native, module) {           // NOLINT: the names and casts are the macro's.
  nanobind::set_leak_warnings(false);  // PyTorch keeps objects of ours alive past the exit.
  module.attr("version") = CHUNKWISE_VERSION;
  chunkwise::python::bind_schemas(module);
  chunkwise::python::bind_calls(module);
  chunkwise::python::bind_verify(module);
  chunkwise::python::bind_cases(module);
}
