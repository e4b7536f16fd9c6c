#include "cuda/tile/runtime.hpp"

#include <cuda.h>
#include <cuda_runtime_api.h>

#include <algorithm>
#include <cstring>
#include <initializer_list>
#include <map>
#include <set>
#include <stdexcept>
#include <string>
#include <utility>

namespace chunkwise::tile {
namespace {

void check(cudaError_t status, const char* doing) {
  if (status == cudaSuccess) return;
  cudaGetLastError();  // The exception reports it; the caller's next CUDA call should not.
  const char* const advice = status == cudaErrorNoKernelImageForDevice
                                 ? "; chunkwise was built for other GPUs: see CHUNKWISE_GPUS"
                                 : "";
  throw std::runtime_error(std::string("CUDA failed while ") + doing + ": " +
                           cudaGetErrorString(status) + advice);
}

/// The architectures that were compiled for, with 0 for the PTX.
#ifndef CW_GPUS
#define CW_GPUS 0
#endif
constexpr std::initializer_list<int> kBuiltFor{CW_GPUS};

/// Machine code also runs on the later cards of its generation.
bool has_code_for(int capability) {
  return std::ranges::any_of(kBuiltFor, [=](int built) {
    return built == 0 || (built / 10 == capability / 10 && built <= capability);
  });
}

/// A function of the driver, found at run time so that the library loads on a machine with none.
template <class Function>
Function* driver_function(const char* name) {
  constexpr unsigned kVersion = 12000;  // The first with tensor maps.
  void* function = nullptr;
  check(cudaGetDriverEntryPointByVersion(name, &function, kVersion, cudaEnableDefault, nullptr),
        "looking for a function of the driver");
  if (!function) {
    throw std::runtime_error(std::string("the CUDA driver is too old: it has no ") + name);
  }
  return reinterpret_cast<Function*>(function);
}

/// Gives the device's primary context to a thread that has no context, as one that has made no CUDA
/// call yet. A context that is current must stay: cudaSetDevice() would replace the caller's own.
void ensure_context() {
  static auto* const get_current = driver_function<decltype(cuCtxGetCurrent)>("cuCtxGetCurrent");
  CUcontext context = nullptr;
  if (get_current(&context) == CUDA_SUCCESS && context) return;
  int device = 0;
  check(cudaGetDevice(&device), "looking for a GPU");
  check(cudaSetDevice(device), "starting the GPU");
}

Gpu describe_gpu(int device) {
  const auto attribute = [device](cudaDeviceAttr which) {
    int value = 0;
    check(cudaDeviceGetAttribute(&value, which, device), "asking about the GPU");
    return value;
  };
  const int capability = 10 * attribute(cudaDevAttrComputeCapabilityMajor) +
                         attribute(cudaDevAttrComputeCapabilityMinor);
  return {
      capability, attribute(cudaDevAttrMultiProcessorCount),
      std::max(1, attribute(cudaDevAttrMaxSharedMemoryPerMultiprocessor) / kPortableSharedBytes),
      has_code_for(capability), capability == 90 && std::ranges::count(kBuiltFor, 90) > 0};
}

/// A kernel must ask for more than 48 KB of shared memory, once in each context. Asking at every
/// launch would slow a small call down. A context's id is never reused, even after a reset.
void reserve_shared_memory(const void* entry, std::size_t bytes) {
  constexpr std::size_t kWithoutAsking = 48 * 1024;
  if (bytes <= kWithoutAsking) return;
  static auto* const get_id = driver_function<decltype(cuCtxGetId)>("cuCtxGetId");
  thread_local std::set<std::pair<unsigned long long, const void*>> reserved;

  unsigned long long context = 0;
  const bool has_context = get_id(/*the current one*/ nullptr, &context) == CUDA_SUCCESS;
  if (has_context && reserved.contains({context, entry})) return;
  check(cudaFuncSetAttribute(entry, cudaFuncAttributeMaxDynamicSharedMemorySize,
                             static_cast<int>(bytes)),
        "reserving shared memory");
  if (has_context) reserved.emplace(context, entry);
}

}  // namespace

Gpu current_gpu() {
  thread_local std::map<int, Gpu> known;
  int device = 0;
  check(cudaGetDevice(&device), "looking for a GPU");
  if (!known.contains(device)) known.emplace(device, describe_gpu(device));
  return known.at(device);
}

void launch_entry(const void* entry, const void* argument, const LaunchShape& shape) {
  if (shape.blocks == 0) return;
  reserve_shared_memory(entry, shape.shared_bytes);
  void* arguments[] = {const_cast<void*>(argument)};
  cudaLaunchAttribute beside{};
  beside.id = cudaLaunchAttributeProgrammaticStreamSerialization;
  beside.val.programmaticStreamSerializationAllowed = 1;
  const cudaLaunchConfig_t configuration{
      .gridDim = dim3(shape.blocks),
      .blockDim = dim3(shape.threads),
      .dynamicSmemBytes = shape.shared_bytes,
      .stream = static_cast<cudaStream_t>(shape.stream),
      .attrs = &beside,
      .numAttrs = shape.start == Start::beside_previous ? 1U : 0U};
  check(cudaLaunchKernelExC(&configuration, entry, arguments), "launching a kernel");
}

TensorMap make_tensor_map(const MapLayout& layout) {
  static auto* const encode =
      driver_function<decltype(cuTensorMapEncodeTiled)>("cuTensorMapEncodeTiled");
  constexpr cuuint32_t kBox[] = {kTile, kTile, 1, 1, 1};
  constexpr cuuint32_t kEveryElement[] = {1, 1, 1, 1, 1};
  ensure_context();  // Unlike the runtime's calls, the encoder does not start one itself.

  CUtensorMap encoded;
  const CUresult status =
      encode(&encoded,
             layout.is_float16 ? CU_TENSOR_MAP_DATA_TYPE_FLOAT16 : CU_TENSOR_MAP_DATA_TYPE_BFLOAT16,
             layout.extents.size(),
             reinterpret_cast<void*>(layout.address),  // NOLINT(performance-no-int-to-ptr)
             layout.extents.data(), layout.strides.data(), kBox, kEveryElement,
             CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_128B,
             CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  if (status != CUDA_SUCCESS) {
    throw std::runtime_error("CUDA failed while describing a tensor to TMA: error " +
                             std::to_string(status));
  }
  TensorMap map;
  static_assert(sizeof map == sizeof encoded);
  std::memcpy(&map, &encoded, sizeof map);
  return map;
}

void fill_with_zeros(void* device, std::size_t bytes, void* stream) {
  if (bytes == 0) return;
  check(cudaMemsetAsync(device, 0, bytes, static_cast<cudaStream_t>(stream)), "clearing memory");
}

void copy_to_host(void* host, const void* device, std::size_t bytes, void* stream) {
  auto* const queue = static_cast<cudaStream_t>(stream);
  check(cudaMemcpyAsync(host, device, bytes, cudaMemcpyDeviceToHost, queue), "reading the GPU");
  check(cudaStreamSynchronize(queue), "waiting for the stream");
}

}  // namespace chunkwise::tile
