// The written-out backward passes against a derivative that shares no code with them.
//
// For f analytic, f(x + ih) = f(x) + ih f'(x) + O(h^2). So Im f(x + ih) / h is the derivative, with
// no subtraction, and h can be so small that it is exact to the last digit.

#include <doctest/doctest.h>
#include <rapidcheck.h>

#include <cmath>
#include <complex>
#include <cstdint>
#include <limits>
#include <string>
#include <vector>

#include "chunkwise/reference.hpp"
#include "harness/support/tensor.hpp"
#include "tests/reference/problem.hpp"

namespace chunkwise::reference::test {
namespace {

using Complex = std::complex<double>;
using Numbers = std::vector<Complex>;
using Inputs = harness::ByName<Numbers>;

std::string gradient_of(std::string name) { return name.insert(0, 1, 'd'); }

/// Row `row` of q or k, normalized if the problem says so.
Numbers vector_at(const Problem& p, const Numbers& tensor, std::int64_t row) {
  Numbers x(tensor.begin() + row * p.sizes.K, tensor.begin() + (row + 1) * p.sizes.K);
  if (!p.normalize) return x;
  Complex squares = 1e-6;
  for (const Complex entry : x) squares += entry * entry;
  for (Complex& entry : x) entry /= std::sqrt(squares);
  return x;
}

/// <o, do> + <ht, dht> for column j of one head, by S_t = exp(g) (I - beta k k') S + beta k v'.
Complex column_loss(const Problem& p, const Inputs& x, std::int64_t b, std::int64_t h,
                    std::int64_t j) {
  const auto [B, T, H, HV, K, V] = p.sizes;
  const auto in_state = [&](std::int64_t i) {
    return ((b * p.sizes.HV + h) * p.sizes.K + i) * p.sizes.V + j;
  };
  Numbers s(K);
  for (std::int64_t i = 0; i < K && p.has("h0"); ++i) s[i] = x.at("h0")[in_state(i)];

  Complex loss = 0;
  for (std::int64_t t = b * T; t < (b + 1) * T; ++t) {
    const std::int64_t row = t * HV + h;
    const Numbers q = vector_at(p, x.at("q"), t * H + h / (HV / H));
    const Numbers k = vector_at(p, x.at("k"), t * H + h / (HV / H));
    const Complex beta = x.at("beta")[row];
    const Complex decay = p.has("g") ? std::exp(x.at("g")[row]) : 1.0;
    Complex ks = 0;
    for (std::int64_t i = 0; i < K; ++i) ks += k[i] * s[i];
    for (std::int64_t i = 0; i < K; ++i) {
      s[i] = decay * (s[i] - beta * k[i] * ks) + beta * k[i] * x.at("v")[row * V + j];
      loss += p.scale * q[i] * s[i] * p["do"][row * V + j];
    }
  }
  for (std::int64_t i = 0; i < K && p.has("dht"); ++i) loss += s[i] * p["dht"][in_state(i)];
  return loss;
}

Complex loss(const Problem& p, const Inputs& x) {
  Complex sum = 0;
  for (std::int64_t b = 0; b < p.sizes.B; ++b) {
    for (std::int64_t h = 0; h < p.sizes.HV; ++h) {
      for (std::int64_t j = 0; j < p.sizes.V; ++j) sum += column_loss(p, x, b, h, j);
    }
  }
  return sum;
}

Inputs complex_inputs(const Problem& p) {
  Inputs x;
  for (const char* name : {"q", "k", "v", "beta", "g", "h0"}) {
    for (std::int64_t i = 0; p.has(name) && i < p[name].size(); ++i)
      x[name].emplace_back(p[name][i]);
  }
  return x;
}

/// The gradient of the loss for each input, one element at a time.
harness::Tensors complex_step_gradients(const Problem& p) {
  constexpr double kStep = 1e-40;
  Inputs x = complex_inputs(p);
  harness::Tensors gradients;
  for (auto& [name, numbers] : x) {
    Tensor& gradient = gradients[gradient_of(name)] = p[name];
    for (std::int64_t i = 0; i < gradient.size(); ++i) {
      numbers[i].imag(kStep);
      gradient.set(i, loss(p, x).imag() / kStep);
      numbers[i].imag(0);
    }
  }
  return gradients;
}

Problem any_problem() {
  const std::int64_t H = any_from(1, 2);
  Problem p({.B = any_from(1, 2),
             .T = any_from(1, 7),
             .H = H,
             .HV = H * any_from(1, 2),
             .K = any_from(1, 4),
             .V = any_from(1, 3)},
            any_from(0, 1'000'000));
  p.normalize = any_from(0, 1) == 1;
  for (const char* optional : {"h0", "dht"}) {
    if (any_from(0, 1) == 0) p.tensors.erase(optional);
  }
  return p;
}

/// Inputs are of size 1, so a gradient that cancels to less is held to the size of its terms.
void assert_gradients_are_derivatives(const Problem& p) {
  const harness::Tensors derivatives = complex_step_gradients(p);
  for (const Form form : {Form::recurrent, Form::chunked}) {
    const Problem result = p.solved({.form = form, .chunk_size = any_from(1, p.sizes.T + 1)});
    for (const auto& [name, derivative] : derivatives) {
      RC_LOG() << name << '\n';
      RC_ASSERT(distance(result[name], derivative) < 1e-12 * (1 + harness::norm(derivative)));
    }
  }
}

TEST_CASE("each gradient of the gated rule is the derivative of its definition") {
  CHECK(rc::check([] { assert_gradients_are_derivatives(any_problem()); }));
}

TEST_CASE("each gradient of the plain rule is the derivative of its definition") {
  CHECK(rc::check([] {
    Problem p = any_problem();
    p.tensors.erase("g");
    p.tensors.erase("dg");
    assert_gradients_are_derivatives(p);
  }));
}

TEST_CASE("gradients stay exact across a gate that erases the state") {
  CHECK(rc::check([] {
    Problem p = any_problem();
    const double gate = *rc::gen::element(-40.0, -2661.0, -std::numeric_limits<double>::infinity());
    p["g"].set(any_from(0, p["g"].size() - 1), gate);
    assert_gradients_are_derivatives(p);
  }));
}

TEST_CASE("the normalization's gradient (D15) is exact for tiny vectors and for zero") {
  CHECK(rc::check([] {
    Problem p = any_problem();
    p.normalize = true;
    for (const char* name : {"q", "k"}) {
      const std::int64_t zero_row = any_from(0, p[name].size() / p.sizes.K - 1);
      for (std::int64_t i = 0; i < p[name].size(); ++i) {
        p[name].set(i, i / p.sizes.K == zero_row ? 0 : 1e-4 * p[name][i]);
      }
    }
    assert_gradients_are_derivatives(p);
  }));
}

TEST_CASE("the forward passes compute the definition") {
  CHECK(rc::check([] {
    // The loss is linear in do and dht, so with a unit vector for them it is one result.
    Problem p = any_problem();
    p.tensors["dht"] = p["ht"];
    const Problem recurrent = p.solved({.form = Form::recurrent});
    const Problem chunked = p.solved({.chunk_size = any_from(1, p.sizes.T + 1)});
    const Inputs x = complex_inputs(p);
    for (const char* name : {"do", "dht"}) {
      for (std::int64_t i = 0; i < p[name].size(); ++i) p[name].set(i, 0);
    }
    for (const std::string name : {"o", "ht"}) {
      for (std::int64_t i = 0; i < p[name].size(); ++i) {
        p[gradient_of(name)].set(i, 1);
        const double defined = loss(p, x).real();
        p[gradient_of(name)].set(i, 0);
        RC_ASSERT(std::abs(recurrent[name][i] - defined) < 1e-13);
        RC_ASSERT(std::abs(chunked[name][i] - defined) < 1e-13);
      }
    }
  }));
}

}  // namespace
}  // namespace chunkwise::reference::test
