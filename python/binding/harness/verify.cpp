// The harness: testing a Python callable.
#include "chunkwise/verify.hpp"

#include <exception>
#include <stdexcept>

#include "python/binding/binding.hpp"

namespace chunkwise::python {
namespace {

namespace fs = std::filesystem;

/// Carries Ctrl-C past the harness, which takes any std::exception for the kernel's failure.
struct Interrupted {
  std::exception_ptr cause;
};

template <class Views>
nb::dict tuples_of(const Views& views) {
  nb::dict tuples;
  for (const auto& [name, view] : views) tuples[name.c_str()] = tuple_of(view);
  return tuples;
}

bool call_back(nb::handle kernel, const verify::Call& call) {
  const nb::gil_scoped_acquire gil;
  core::Settings settings;
  core::copy_settings(call, settings);
  try {
    return nb::cast<bool>(
        kernel(tuples_of(call.inputs), tuples_of(call.results), dict_of(settings)));
  } catch (const nb::python_error& error) {
    if (!error.matches(PyExc_Exception)) {
      throw Interrupted{std::current_exception()};  // NOLINT(bugprone-std-exception-baseclass)
    }
    throw std::runtime_error(nb::repr(error.value()).c_str());
  }
}

verify::Outcome test(std::string_view op, nb::handle kernel, const verify::Options& options) {
  try {
    return verify::test(
        op, [kernel](const verify::Call& call) { return call_back(kernel, call); }, options);
  } catch (const Interrupted& interrupted) {
    std::rethrow_exception(interrupted.cause);
  }
}

verify::Options test_options(std::string suite, std::string_view dtype,
                             std::optional<std::string_view> precision,
                             std::optional<std::int64_t> K, std::optional<std::int64_t> V,
                             bool backward, bool states, bool deterministic, std::uint64_t seed,
                             const std::optional<fs::path>& save_in) {
  return {.suite = std::move(suite),
          .dtype = dtype_named("dtype", dtype),
          .precision = precision ? dtype_named("precision", *precision) : std::optional<DType>(),
          .K = K,
          .V = V,
          .backward = backward,
          .states = states,
          .deterministic = deterministic,
          .seed = seed,
          .save_in = save_in.value_or("")};
}

}  // namespace

void bind_verify(nb::module_& module) {
  using namespace nb::literals;
  using verify::Outcome;
  nb::class_<verify::Options>(module, "TestOptions")
      .def(nb::new_(&test_options), "suite"_a, "dtype"_a, "precision"_a.none(), "K"_a.none(),
           "V"_a.none(), "backward"_a, "states"_a, "deterministic"_a, "seed"_a, "save_in"_a.none());
  nb::class_<Outcome>(module, "Outcome")
      .def_ro("passed", &Outcome::passed)
      .def_ro("declined", &Outcome::declined)
      .def_ro("ill_conditioned", &Outcome::ill_conditioned)
      .def_ro("failed", &Outcome::failed)
      .def_prop_ro("saved", [](const Outcome& outcome) { return outcome.saved.string(); })
      .def_ro("text", &Outcome::text);
  module.def("test", &test, WithoutGil());
}

}  // namespace chunkwise::python
