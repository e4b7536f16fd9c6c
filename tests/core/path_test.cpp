// The checks that PaTH has of its own. delta_rule_test.cpp covers the shared ones.
#include "core/operators.hpp"

#include <doctest/doctest.h>

#include <array>

#include "tests/core/calls.hpp"

namespace chunkwise::core::test {
namespace {

using enum DType;

/// The inputs and `o`, for B = 2 and 3 key heads with 6 query heads, and no gate.
template <class Args>
Args inputs(std::int64_t T, std::int64_t K, std::int64_t V, Device device) {
  return {.q = tensor(bfloat16, {2, T, 6, K}, device),
          .k = tensor(bfloat16, {2, T, 3, K}, device),
          .v = tensor(bfloat16, {2, T, 3, V}, device),
          .w = tensor(float32, {2, T, 3, K}, device),
          .beta = tensor(float32, {2, T, 3}, device),
          .o = tensor(bfloat16, {2, T, 6, V}, device)};
}

PathArgs path_call(std::int64_t K = 4, std::int64_t V = 5, Device device = Device::cuda) {
  auto args = inputs<PathArgs>(9, K, V, device);
  args.d_o = args.o;
  args.dq = tensor(bfloat16, {2, 9, 6, K}, device);
  args.dk = tensor(bfloat16, {2, 9, 3, K}, device);
  args.dv = tensor(bfloat16, {2, 9, 3, V}, device);
  args.dw = tensor(float32, {2, 9, 3, K}, device);
  args.dbeta = tensor(float32, {2, 9, 3}, device);
  return args;
}

/// With room for 9 tokens.
PathDecodeArgs step_call(Device device = Device::cuda) {
  auto args = inputs<PathDecodeArgs>(1, 4, 5, device);
  args.lengths = tensor(int32, {2}, device);
  args.k_cache = tensor(float32, {2, 9, 3, 4}, device);
  args.v_cache = tensor(bfloat16, {2, 9, 3, 5}, device);
  return args;
}

TEST_CASE("PaTH's K and V may be up to 128 on the GPU, and 1024 on the CPU") {
  for (const Pass pass : {Pass::plan, Pass::forward, Pass::backward}) {
    CHECK(error(path_call(128, 128), pass).empty());
  }
  CHECK(error(path_call(129, 128)) == "q: expected K from 1 to 128, got 129");
  CHECK(error(path_call(128, 129)) == "v: expected V from 1 to 128, got 129");
  CHECK(error(path_call(1024, 1024, Device::cpu)).empty());
}

TEST_CASE("PaTH groups its query heads, and its values have the heads of its keys") {
  PathArgs args = path_call();
  const Shape shape = validate(args, Pass::plan, Device::cuda);
  CHECK(shape.H == 3);
  CHECK(shape.HV == 6);
  args.v = args.d_o;
  CHECK(error(args) == "v: expected shape [B, T, H, V] = [2, 9, 3, 5], got [2, 9, 6, 5]");
  args.q = tensor(bfloat16, {2, 9, 4, 4});
  CHECK(error(args) == "q: expected the same number of heads for each of 3 key heads, got 4 heads");
}

TEST_CASE("on the GPU, w and the caches are float32, and beta and g may have the type of q") {
  PathArgs args = path_call();
  args.beta.dtype = bfloat16;
  args.g = tensor(bfloat16, {2, 9, 6});
  CHECK(error(args).empty());
  args.dw.dtype = bfloat16;
  CHECK(error(args) == "dw: expected type float32, got bfloat16");
  args.g_cache = tensor(bfloat16, {2, 9, 6});
  CHECK(error(args) == "g_cache: expected type float32, got bfloat16");
  args.k_cache = args.dk;
  CHECK(error(args) == "k_cache: expected type float32, got bfloat16");
  args.w.dtype = bfloat16;
  CHECK(error(args) == "w: expected type float32, got bfloat16");
}

TEST_CASE("PaTH's gate has a value for each query head, and dg and g_cache need it") {
  PathArgs args = path_call();
  args.g = args.beta;
  CHECK(error(args) == "g: expected shape [B, T, HQ] = [2, 9, 6], got [2, 9, 3]");
  args.g = tensor(float32, {2, 9, 6});
  CHECK(error(args, Pass::forward).empty());
  CHECK(error(args, Pass::backward) == "dg: expected a tensor [B, T, HQ] of rank 3, got none");
  args.g = {};
  args.dg = args.g_cache = tensor(float32, {2, 9, 6});
  CHECK(error(args, Pass::forward) == "g_cache: expected none, as g is absent, got a tensor");
  CHECK(error(args, Pass::backward) == "dg: expected none, as g is absent, got a tensor");
}

TEST_CASE("a decode step takes one token, and its shape has the room in the caches for T") {
  PathDecodeArgs args = step_call();
  CHECK(validate(args, Pass::forward, Device::cuda).T == 9);
  args.o = {};
  CHECK(error(args, Pass::plan).empty());
  CHECK(error(args, Pass::forward) == "o: expected a tensor [B, 1, HQ, V] of rank 4, got none");
  args.q = tensor(bfloat16, {2, 2, 6, 4});
  CHECK(error(args) == "q: expected shape [B, 1, HQ, K] = [2, 1, 6, 4], got [2, 2, 6, 4]");
}

TEST_CASE("a decode step's caches have the same room, and g_cache comes with g") {
  PathDecodeArgs args = step_call();
  args.g_cache = tensor(float32, {2, 9, 6});
  CHECK(error(args) == "g_cache: expected none, as g is absent, got a tensor");
  args.g = tensor(float32, {2, 1, 6});
  CHECK(error(args).empty());
  args.g_cache = {};
  CHECK(error(args) == "g_cache: expected a tensor [B, L, HQ] of rank 3, got none");
  args.v_cache = tensor(bfloat16, {2, 8, 3, 5});
  CHECK(error(args) == "v_cache: expected shape [B, L, H, V] = [2, 9, 3, 5], got [2, 8, 3, 5]");
  args.k_cache.dtype = bfloat16;
  CHECK(error(args) == "k_cache: expected type float32, got bfloat16");
}

TEST_CASE("lengths are contiguous integers, and on the CPU each leaves room for a token") {
  PathDecodeArgs args = step_call(Device::cpu);
  std::array<std::int64_t, 2> lengths{0, 8};
  args.lengths = dense_view(lengths.data(), int64, {2});
  CHECK(error(args).empty());
  lengths = {0, 9};
  CHECK(error(args) == "lengths[1]: expected a length from 0 to L - 1 = 8, got 9");
  lengths = {-1, 0};
  CHECK(error(args) == "lengths[0]: expected a length from 0 to L - 1 = 8, got -1");
  args.lengths.strides[0] = 2;
  CHECK(error(args) == "lengths: expected a contiguous last dimension, got strides [2]");
  args.lengths.shape[0] = 3;
  CHECK(error(args) == "lengths: expected shape [B] = [2], got [3]");
  args.lengths.dtype = float32;
  CHECK(error(args) == "lengths: expected type int32 or int64, got float32");
}

}  // namespace
}  // namespace chunkwise::core::test
