// What the parts of the extension module share. python/chunkwise/_native.pyi is its Python side.
//
// It is built against neither NumPy nor PyTorch. A tensor crosses over, in either direction, as the
// tuple (address, type's name, GPU's index or -1, shape, strides in elements).
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/entry.hpp"

namespace chunkwise::python {

namespace nb = nanobind;

/// Lets other Python threads run during a call.
using WithoutGil = nb::call_guard<nb::gil_scoped_release>;

/// The type of that name, if there is one.
std::optional<DType> find_dtype(std::string_view name);

/// The same, or an error. `argument` is what the error calls it.
DType dtype_named(std::string_view argument, std::string_view name);

View view_of(std::string_view name, nb::handle tuple);

/// The view must be on the CPU.
nb::tuple tuple_of(const ConstView& view);

/// Every setting, by name.
nb::dict dict_of(const core::Settings& settings);

/// One call of an operator, on memory that Python keeps alive.
struct Call : core::Call {
  /// A setting that is not among those `given` has its default.
  Call(std::string_view op_name, const nb::dict& tensors, const nb::dict& given);

  /// The same call on other memory: an address for each tensor, in the order that they came in.
  Call at(const nb::list& addresses) const;

  const core::Entry& op;
  std::vector<std::size_t> positions;  ///< For each of `views`, its place in that order.
};

// The harness's part of the module, which binding/harness/ defines. No operator call uses it.
void bind_cases(nb::module_& module);
void bind_verify(nb::module_& module);

}  // namespace chunkwise::python
