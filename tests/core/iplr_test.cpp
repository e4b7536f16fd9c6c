// The checks that IPLR and the WY step have of their own. delta_rule_test.cpp covers the shared
// ones.
#include "core/operators.hpp"

#include <doctest/doctest.h>

#include "core/wy.hpp"
#include "tests/core/calls.hpp"

namespace chunkwise::core::test {
namespace {

IplrArgs iplr_call(std::int64_t K = 4, std::int64_t V = 5, Device device = Device::cuda) {
  auto args = call<IplrArgs>(K, V, device);
  args.a = args.b = args.da = args.db = args.dq;
  return args;
}

std::string wy_error(const WyFactors& factors, Device device = Device::cuda) {
  const IplrArgs args = iplr_call(4, 5, device);
  return refusal_of([&] { validate(factors, validate(args, Pass::plan, device), args.q, device); });
}

TEST_CASE("IPLR has the delta rule's limits on the GPU, and does not group heads") {
  CHECK(error(iplr_call(256, 512)).empty());
  CHECK(error(iplr_call(257, 512)) == "q: expected K from 1 to 256, got 257");
  CHECK(error(iplr_call(256, 513)) == "v: expected V from 1 to 512, got 513");
  CHECK(error(iplr_call(1024, 1024, Device::cpu)).empty());
  IplrArgs args = iplr_call();
  args.v = tensor(DType::bfloat16, {2, 9, 6, 5});
  CHECK(error(args) == "v: expected shape [B, T, H, V] = [2, 9, 3, 5], got [2, 9, 6, 5]");
}

TEST_CASE("a and b are required, with the shape and the type of q") {
  IplrArgs args = iplr_call();
  args.b = tensor(DType::bfloat16, {2, 9, 3, 5});
  CHECK(error(args) == "b: expected shape [B, T, H, K] = [2, 9, 3, 4], got [2, 9, 3, 5]");
  args.a.dtype = DType::float32;
  CHECK(error(args) == "a: expected type bfloat16, got float32");
  args.a = {};
  CHECK(error(args) == "a: expected a tensor [B, T, H, K] of rank 4, got none");
}

TEST_CASE("da and db belong to the backward pass") {
  IplrArgs args = iplr_call();
  args.db = {};
  CHECK(error(args, Pass::plan).empty());
  CHECK(error(args, Pass::backward) == "db: expected a tensor [B, T, H, K] of rank 4, got none");
  args.da.dtype = DType::float16;
  CHECK(error(args, Pass::forward).empty());
  CHECK(error(args, Pass::backward) == "da: expected type bfloat16, got float16");
}

TEST_CASE("the WY step takes chunks of 16, 32 or 64 on the GPU, and any from 1 on the CPU") {
  for (const std::int64_t C : {16, 32, 64}) CHECK(wy_error({.chunk_size = C}).empty());
  CHECK(wy_error({.chunk_size = 128}) == "chunk_size: expected 16, 32 or 64, got 128");
  CHECK(wy_error({.chunk_size = 1}, Device::cpu).empty());
  CHECK(wy_error({.chunk_size = 0}, Device::cpu) == "chunk_size: expected 1 or more, got 0");
}

TEST_CASE("each WY factor has its own width, and the type of q or float32") {
  WyFactors factors{.chunk_size = 16,
                    .t = tensor(DType::float32, {2, 9, 3, 16}),
                    .w = tensor(DType::bfloat16, {2, 9, 3, 4}),
                    .u = tensor(DType::float32, {2, 9, 3, 5})};
  CHECK(wy_error(factors).empty());
  factors.u = factors.w;
  CHECK(wy_error(factors) == "u: expected shape [B, T, HV, V] = [2, 9, 3, 5], got [2, 9, 3, 4]");
  factors.w.dtype = DType::float16;
  CHECK(wy_error(factors) == "w: expected type float32 or bfloat16, got float16");
  factors.chunk_size = 32;
  CHECK(wy_error(factors) == "t: expected shape [B, T, HV, C] = [2, 9, 3, 32], got [2, 9, 3, 16]");
}

}  // namespace
}  // namespace chunkwise::core::test
