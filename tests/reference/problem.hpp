// A small delta-rule call that owns its tensors, all float64, for the tests of the reference
// itself.
#pragma once

#include <rapidcheck.h>

#include <cmath>
#include <cstdint>
#include <string>

#include "chunkwise/delta_rule.hpp"
#include "chunkwise/reference.hpp"
#include "chunkwise/tensor.hpp"
#include "harness/cases/random.hpp"
#include "harness/judge/truth.hpp"
#include "harness/support/tensor.hpp"

namespace chunkwise::reference::test {

using harness::distance;
using harness::Sizes;
using harness::Tensor;

/// A number from `least` to `most`, inside rc::check.
inline std::int64_t any_from(std::int64_t least, std::int64_t most) {
  return *rc::gen::resize(rc::kNominalSize, rc::gen::inRange(least, most + 1));
}

struct Problem {
  /// Keys are at most 1 long, beta is in [0, 2] and g in [-0.5, 0]. Results start as NaN.
  Problem(const Sizes& of, std::uint64_t seed) : sizes(of) {
    const auto [B, T, H, HV, K, V] = sizes;
    const auto add = [&](const std::string& name, const std::string& gradient,
                         const harness::Shape& shape, double least, double most) {
      const harness::Random random(seed, name);
      Tensor& x = tensors[name] = tensors[gradient] = Tensor(DType::float64, shape);
      for (std::int64_t i = 0; i < x.size(); ++i) {
        x.set(i, least + (most - least) * random.uniform(i));
      }
    };
    const double unit = 1 / std::sqrt(static_cast<double>(K));
    add("q", "dq", {B, T, H, K}, -unit, unit);
    add("k", "dk", {B, T, H, K}, -unit, unit);
    add("v", "dv", {B, T, HV, V}, -1, 1);
    add("beta", "dbeta", {B, T, HV}, 0, 2);
    add("g", "dg", {B, T, HV}, -0.5, 0);
    add("h0", "dh0", {B, HV, K, V}, -1, 1);
    add("do", "o", {B, T, HV, V}, -1, 1);
    add("dht", "ht", {B, HV, K, V}, -1, 1);
  }

  bool has(const std::string& name) const { return tensors.contains(name); }
  Tensor& operator[](const std::string& name) { return tensors.at(name); }
  const Tensor& operator[](const std::string& name) const { return tensors.at(name); }

  DeltaRuleArgs args() {
    const auto view = [&](const std::string& name) {
      return has(name) ? (*this)[name].view() : View{};
    };
    return {.q = view("q"),
            .k = view("k"),
            .v = view("v"),
            .beta = view("beta"),
            .g = view("g"),
            .h0 = view("h0"),
            .scale = scale,
            .use_qk_l2norm = normalize,
            .o = view("o"),
            .ht = view("ht"),
            .d_o = view("do"),
            .dht = view("dht"),
            .dq = view("dq"),
            .dk = view("dk"),
            .dv = view("dv"),
            .dbeta = view("dbeta"),
            .dg = view("dg"),
            .dh0 = view("dh0")};
  }

  /// A copy with the results of both passes filled in.
  Problem solved(const Options& options = {}) const {
    Problem copy = *this;
    forward(copy.args(), options);
    backward(copy.args(), options);
    return copy;
  }

  Sizes sizes;
  double scale = 0.7;
  bool normalize = false;
  harness::Tensors tensors;
};

}  // namespace chunkwise::reference::test
