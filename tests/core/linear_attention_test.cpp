// The checks that retention and Based have of their own. delta_rule_test.cpp covers the shared
// ones.
#include <doctest/doctest.h>

#include "core/operators.hpp"
#include "tests/core/calls.hpp"

namespace chunkwise::core::test {
namespace {

TEST_CASE_TEMPLATE("retention and Based do not group heads", Args, RetentionArgs, BasedArgs) {
  auto args = call<Args>();
  CHECK(validate(args, Pass::backward, Device::cuda).HV == 3);
  args.v = tensor(DType::bfloat16, {2, 9, 6, 5});
  CHECK(error(args) == "v: expected shape [B, T, H, V] = [2, 9, 3, 5], got [2, 9, 6, 5]");
}

TEST_CASE("retention and Based each have their own limits on the GPU") {
  CHECK(error(call<RetentionArgs>(512, 512)).empty());
  CHECK(error(call<RetentionArgs>(513, 512)) == "q: expected K from 1 to 512, got 513");
  CHECK(error(call<RetentionArgs>(512, 513)) == "v: expected V from 1 to 512, got 513");
  CHECK(error(call<BasedArgs>(128, 256)).empty());
  CHECK(error(call<BasedArgs>(129, 256)) == "q: expected K from 1 to 128, got 129");
  CHECK(error(call<BasedArgs>(128, 257)) == "v: expected V from 1 to 256, got 257");
  CHECK(error(call<BasedArgs>(1024, 1024, Device::cpu)).empty());
}

TEST_CASE("log_decay is a float32 for each head") {
  auto args = call<RetentionArgs>();
  args.log_decay = tensor(DType::float32, {3});
  CHECK(error(args).empty());
  args.log_decay = tensor(DType::bfloat16, {3});
  CHECK(error(args) == "log_decay: expected type float32, got bfloat16");
  args.log_decay = tensor(DType::float32, {2});
  CHECK(error(args, Pass::backward) == "log_decay: expected shape [H] = [3], got [2]");
}

TEST_CASE("attn has q's type or float32, and belongs to the forward pass") {
  auto args = call<RetentionArgs>();
  for (const DType dtype : {DType::bfloat16, DType::float32}) {
    args.attn = tensor(dtype, {2, 3, 9, 9});
    CHECK(error(args).empty());
  }
  args.attn = tensor(DType::float16, {2, 3, 9, 9});
  CHECK(error(args) == "attn: expected type float32 or bfloat16, got float16");
  args.attn = tensor(DType::float32, {2, 9, 3, 9});
  CHECK(error(args) == "attn: expected shape [B, H, T, T] = [2, 3, 9, 9], got [2, 9, 3, 9]");
  CHECK(error(args, Pass::backward).empty());
}

TEST_CASE("z and dz have q's type or float32, and each belongs to its pass") {
  auto args = call<BasedArgs>();
  args.z = tensor(DType::float32, {2, 9, 3});
  args.dz = tensor(DType::bfloat16, {2, 9, 3});
  CHECK(error(args).empty());
  args.z.dtype = args.dz.dtype = DType::float16;
  CHECK(error(args, Pass::forward) == "z: expected type float32 or bfloat16, got float16");
  CHECK(error(args, Pass::backward) == "dz: expected type float32 or bfloat16, got float16");
}

TEST_CASE("a Based state is F x (V + 1), or on request its transpose") {
  auto args = call<BasedArgs>();
  args.h0 = tensor(DType::float32, {2, 3, 15, 6});
  CHECK(error(args).empty());
  args.state_v_first = true;
  CHECK(error(args) == "h0: expected shape [N, H, V + 1, F] = [2, 3, 6, 15], got [2, 3, 15, 6]");
}

}  // namespace
}  // namespace chunkwise::core::test
