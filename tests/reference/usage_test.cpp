// The calls that docs/iplr.md and docs/path.md quote.

#include <doctest/doctest.h>

#include <cstdint>

#include "chunkwise/reference.hpp"
#include "harness/cases/case.hpp"
#include "harness/support/tensor.hpp"
#include "tests/reference/definition.hpp"

namespace chunkwise::reference::test {
namespace {

using harness::Tensor;

View tokens(Tensor& x, std::int64_t begin, std::int64_t end) {
  return harness::slice(x.view(), 1, begin, end);
}

TEST_CASE("the WY step, as its chapter calls it, starts each chunk with W = a and U0 = 0") {
  Case c = make("iplr", {.sizes = {.T = 40, .K = 3, .V = 2}});
  Tensor T(DType::float64, {1, 40, 1, 32});
  Tensor W = c["da"];
  Tensor U0 = c["dv"];
  Tensor S(DType::float64, {2, 1, 3, 2});
  const View q = c["q"].view();
  const View k = c["k"].view();
  const View v = c["v"].view();
  const View a = c["a"].view();
  const View b = c["b"].view();
  const View t = T.view();
  const View w = W.view();
  const View u = U0.view();
  const View states = S.view();

  const IplrArgs args{.q = q, .k = k, .v = v, .a = a, .b = b};  // or a DeltaRuleArgs
  reference::wy_factors(args, {.chunk_size = 32, .t = t, .w = w, .u = u});
  reference::chunk_states(args, states, {.chunk_size = 32});

  CHECK(bool{Tensor(tokens(W, 32, 33)) == Tensor(tokens(c["a"], 32, 33))});
  CHECK(norm(Tensor(tokens(U0, 32, 33))) == 0);
  CHECK(is_finite(T));
  CHECK(is_finite(S));
}

TEST_CASE("a prompt and a decode step, as PaTH's chapter calls them, equal the whole") {
  constexpr std::int64_t kPrompt = 9;
  Case c = make("path", {.sizes = {.T = kPrompt + 1, .K = 3, .V = 2}, .extras = true});
  const Case whole = solved(c);
  const auto prompt = [&](const char* name) { return tokens(c[name], 0, kPrompt); };
  const auto next = [&](const char* name) { return tokens(c[name], kPrompt, kPrompt + 1); };
  Tensor v_cache = c["v"];

  reference::forward(PathArgs{.q = prompt("q"),
                              .k = prompt("k"),
                              .v = prompt("v"),
                              .w = prompt("w"),
                              .beta = prompt("beta"),
                              .g = prompt("g"),
                              .o = prompt("o"),
                              .k_cache = prompt("k_cache"),
                              .g_cache = prompt("g_cache")});
  reference::decode({.q = next("q"),
                     .k = next("k"),
                     .v = next("v"),
                     .w = next("w"),
                     .beta = next("beta"),
                     .g = next("g"),
                     .lengths = dense_view(&kPrompt, DType::int64, {1}),
                     .k_cache = c["k_cache"].view(),
                     .v_cache = v_cache.view(),
                     .g_cache = c["g_cache"].view(),
                     .o = next("o")});

  for (const char* name : {"o", "k_cache", "g_cache"}) CHECK(error_of(c, whole, name) < 1e-13);
}

}  // namespace
}  // namespace chunkwise::reference::test
