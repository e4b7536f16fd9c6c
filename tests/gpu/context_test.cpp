// Which CUDA context a call runs in: the caller's own if it has one, or else the primary one.
#include <dlfcn.h>
#include <doctest/doctest.h>

#include <future>
#include <stdexcept>

#include "tests/support/cuda_call.hpp"
#include "tests/support/subject.hpp"

namespace chunkwise::tests {
namespace {

/// Calls a function of the CUDA driver by its symbol, so that the tests build and load without one.
template <class... Arguments>
void call_driver(const char* symbol, Arguments... arguments) {
  static void* const driver = dlopen("libcuda.so.1", RTLD_NOW);
  void* const function = driver ? dlsym(driver, symbol) : nullptr;
  if (!function) throw std::runtime_error(concat("the CUDA driver has no ", symbol));
  const int status = reinterpret_cast<int (*)(Arguments...)>(function)(arguments...);
  if (status != 0) throw std::runtime_error(concat(symbol, " failed with error ", status));
}

/// The calling thread's context, or null.
void* current_context() {
  void* context = nullptr;
  call_driver("cuCtxGetCurrent", &context);
  return context;
}

TEST_SUITE_BEGIN("context");

TEST_CASE("a context that the caller made stays current, and gets right results") {
  const std::vector<Subject> all = subjects();
  if (all.empty()) return;  // There is no GPU.
  // A thread of its own leaves the other tests their context.
  std::async(std::launch::async, [&] {
    int device = 0;
    call_driver("cuDeviceGet", &device, 0);
    for (int turn = 0; turn < 2; ++turn) {  // Nothing may be remembered from the first context.
      void* context = nullptr;
      call_driver("cuCtxCreate_v2", &context, 0U, device);  // This also makes it current.
      for (const Subject& s : all) {
        CHECK(s.gets_right(one_head(130)));
        CHECK_MESSAGE(current_context() == context, s.op.name, " on ", s.backend.name);
      }
      call_driver("cuCtxDestroy_v2", context);
    }
  }).get();
}

TEST_CASE("a thread that has no context gets the primary one, and right results") {
  for (const Subject& s : subjects()) {
    CudaCall call(s.make(one_head(130)), s.cuda_options());
    void* const primary = current_context();
    for (const Pass pass : {Pass::forward, Pass::backward}) {
      std::async(std::launch::async, [&] {
        CHECK(current_context() == nullptr);
        call.launch(pass);
        CHECK(current_context() == primary);
      }).get();
    }
    CHECK(is_right(call.collect(), s.precision()));
  }
}

TEST_SUITE_END();

}  // namespace
}  // namespace chunkwise::tests
