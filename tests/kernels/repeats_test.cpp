// A run of one token, or of two in turn, with beta near 2. Each step then almost reflects the
// state, and the least bias in a chunk's rounding makes it grow without bound.
//
// The bounds are fixed, and the truth is float64. The judge would not do here: its sound run may
// round as badly as a kernel does, and so excuse it.
#include <doctest/doctest.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <iostream>

#include "harness/support/text.hpp"
#include "tests/support/errors.hpp"
#include "tests/support/subject.hpp"

namespace chunkwise::tests {
namespace {

struct Strength {
  double beta;   ///< Times the squared length of the key.
  double bound;  ///< On the error in bfloat16. The state remembers 1 / (2 - beta) tokens' rounding.
};

/// Head h has strength h modulo their number. A slow platform has only the first few.
constexpr std::array<Strength, 8> kStrengths{{{1.999, 0.2},
                                              {1.99, 0.1},
                                              {1.96, 0.1},
                                              {1.998, 0.2},
                                              {1.995, 0.2},
                                              {1.9, 0.1},
                                              {1.5, 0.1},
                                              {1, 0.1}}};

const Strength& strength_of(std::int64_t head) { return kStrengths.at(head % kStrengths.size()); }

/// Gives every token the rows of one of the first `period`.
void repeat(Tensor& tensor, std::int64_t period) {
  const std::int64_t cycle = period * tensor.size() / tensor.shape()[1];
  for (std::int64_t i = cycle; i < tensor.size(); ++i) tensor.set(i, tensor[i % cycle]);
}

double dot_of_rows(const Tensor& a, const Tensor& b, std::int64_t row) {
  const std::int64_t K = a.shape().back();
  double sum = 0;
  for (std::int64_t i = row * K; i < (row + 1) * K; ++i) sum += a[i] * b[i];
  return sum;
}

/// a = -beta b / b'b, or a little less where rounding would take -a'b past beta.
void oppose(Tensor& a, const Tensor& b, std::int64_t row, double beta) {
  const std::int64_t K = a.shape().back();
  double factor = beta / dot_of_rows(b, b, row);
  do {
    for (std::int64_t i = row * K; i < (row + 1) * K; ++i) a.set(i, -factor * b[i]);
    factor *= 0.9999;
  } while (-dot_of_rows(a, b, row) > beta);
}

struct Run {
  std::int64_t period = 1;
  std::int64_t K = 64;
  bool normalize = false;
  bool whole_token = false;  ///< Whether q and v repeat too. Otherwise they stay random.
  Gate gate = Gate::zero;
  std::int64_t T = small_or_large(1024, 8192);
  std::int64_t heads = small_or_large(2, 16);  ///< Few enough for the sequence to be split.
};

/// Two reflections make a rotation, by twice the angle between their keys. Rounding the keys after
/// their norm changes that angle, and the state turns a little wrongly for as long as it remembers.
double bound_of(const Strength& strength, const Run& run) {
  constexpr double kWithWrongAngle = 0.5;
  return run.normalize && run.period == 2 && strength.beta > 1.99 ? kWithWrongAngle
                                                                  : strength.bound;
}

/// Each head has keys of its own: k, or b and k of IPLR and DPLR, or PaTH's w.
Case repeating(const Subject& s, const Run& run) {
  const std::int64_t H = run.heads;
  Case c = s.make({.sizes = {.T = run.T, .H = H, .HV = H, .K = run.K, .V = 16},
                   .settings = {.use_qk_l2norm = run.normalize},
                   .regime = {.gate = run.gate},
                   .scalar_dtype = DType::float32});
  const TensorSpec* const writer = s.op.find(Meaning::writer);
  const TensorSpec* const direction = writer ? writer : s.op.find(Meaning::direction);
  Tensor& keys = c[direction ? direction->name : "k"];
  repeat(keys, run.period);
  if (run.whole_token) {
    for (const char* name : {"q", "v"}) repeat(c[name], run.period);
  }
  if (writer) {
    c["k"] = keys;
    for (std::int64_t row = 0; row < run.period * H; ++row)
      oppose(c["a"], keys, row, strength_of(row % H).beta);
    repeat(c["a"], run.period);
    return c;
  }
  for (std::int64_t row = 0; row < run.T * H; ++row) {
    const double squares = run.normalize ? 1 : dot_of_rows(keys, keys, row);
    const double beta = strength_of(row % H).beta / squares;
    if (c.has("beta")) {
      c["beta"].set(row, beta);
    } else {  // GDN-2's erase gate has 16 bits, and must not round up.
      const double step = c["b"].dtype() == DType::bfloat16 ? 0x1p-7 : 0x1p-10;
      const double gate = std::floor(std::min(beta, 2.0) / step) * step;
      for (std::int64_t i = 0; i < run.K; ++i) c["b"].set(row * run.K + i, gate);
    }
  }
  return c;
}

/// Holds each head of these results to its bound, and prints the worst.
void check_heads(const Subject& s, const Run& run, const std::vector<std::string>& names) {
  const Case inputs = repeating(s, run);
  const Truth truth(inputs);
  for (const bool split : {false, true}) {
    if (split && !s.op.has_state()) continue;
    const Case c = s.run(inputs, {.split_sequences = split});
    CHECK((c.origin.find("split in") != std::string::npos) == split);
    std::string line =
        concat(s.op.name, " on ", s.backend.name, ", ", name_of(s.backend.dtype), ", period ",
               run.period, split ? ", split" : "", ", worst head in %:");
    for (const std::string& name : names) {
      double worst = 0;
      for (std::int64_t head = 0; head < run.heads; ++head) {
        const double error = error_in_head(c, truth, name, head);
        const Strength& strength = strength_of(head);
        CHECK_MESSAGE(error <= bound_of(strength, run), name, " with beta ", strength.beta, " in\n",
                      in_full(c));
        worst = std::max(worst, error);
      }
      line += concat("  ", name, " ", fixed(100 * worst, 1));
    }
    std::cout << line << '\n';
  }
}

/// The operator on the tensor cores, and on a GPU in both their types.
std::vector<Subject> chunked(std::string_view op) {
  std::vector<Subject> found;
  for (const Subject& s : platform().is_slow ? subjects() : subjects_in_every_type()) {
    if (s.op.name == op && !s.backend.is_by_token()) found.push_back(s);
  }
  return found;
}

TEST_SUITE_BEGIN("repeats");

TEST_CASE("the error stays bounded when keys repeat, in both passes") {
  for (const char* op : {"delta_rule", "iplr"}) {
    for (const Subject& s : chunked(op)) {
      for (const std::int64_t period : {1, 2}) check_heads(s, {period}, {"o", "dq", "dk", "dv"});
      if (!platform().is_slow) check_heads(s, {.K = 128}, {"o", "dq", "dk", "dv"});
    }
  }
}

TEST_CASE("so it does with a decay for each channel") {
  for (const char* op : {"kda", "gdn2", "dplr"}) {
    const bool has_norm = op != std::string_view("dplr");
    for (const Subject& s : chunked(op)) {
      check_heads(s, {.normalize = has_norm}, {"o", "dq", "dk", "dv"});
      if (platform().is_slow) continue;
      check_heads(s, {.period = 2}, {"o", "dq", "dk", "dv"});
      if (has_norm) check_heads(s, {.whole_token = true}, {"o"});
    }
  }
}

// With any decay, so strong a step makes DPLR itself diverge.
TEST_CASE("so it does with a decay that is less than a rounding") {
  Run run{.K = small_or_large(64, 128),
          .normalize = true,
          .gate = Gate::faint,
          .T = small_or_large(2048, 8192),
          .heads = small_or_large(1, 16)};
  for (const char* op : {"kda", "gdn2"}) {
    for (const Subject& s : chunked(op)) {
      for (const std::int64_t period : {1, 4}) {
        run.period = period;
        if (period == 1 || !platform().is_slow) check_heads(s, run, {"o", "dq", "dk", "dv"});
      }
    }
  }
}

// A key that is rounded after its norm may be longer than 1. The shorter the key, the more so.
TEST_CASE("so it does when they are normalized in the kernel") {
  for (const Subject& s : chunked("gated_delta_rule")) {
    check_heads(s, {.K = 16, .normalize = true}, {"o", "dq", "dk", "dv"});
    if (platform().is_slow) continue;
    for (const std::int64_t K : {128, 256}) {
      check_heads(s, {.K = K, .normalize = true, .gate = Gate::faint}, {"o", "dq", "dk", "dv"});
    }
    check_heads(s, {.period = 2, .K = 128, .normalize = true, .T = 2048}, {"o", "dv"});
  }
}

// The state should then settle. With the corrections in one 16-bit term it would swing for ever.
TEST_CASE("so it does when the whole token repeats") {
  for (const Subject& s : chunked("delta_rule")) check_heads(s, {.whole_token = true}, {"o"});
}

TEST_CASE("PaTH's keys do not grow along a w that repeats") {
  for (const Subject& s : chunked("path")) {
    check_heads(s, {.T = small_or_large(640, 2048), .heads = small_or_large(1, 8)},
                {"o", "dq", "dk", "dv", "dw"});
  }
}

TEST_SUITE_END();

}  // namespace
}  // namespace chunkwise::tests
