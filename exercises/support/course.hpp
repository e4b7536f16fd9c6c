// What the kernel of an exercise is given, and how it is handed in. See docs/course/README.md.
#pragma once

#include <cstdint>

namespace course {

/// The length of a query, a key and a value, unless a step says otherwise.
inline constexpr int kDim = 128;

/// The bits of a bfloat16.
using Bf16 = std::uint16_t;

/// One call. All tensors are dense, and in the GPU's memory. The state starts at zero.
template <class Element>
struct Problem {
  int B, T, H;  ///< Sequences, tokens in each, and heads.
  int dim;      ///< K and V, which are equal.
  float scale;  ///< Multiplies the output.

  const Element *q, *k, *v;  ///< [B, T, H, dim]
  const float *beta, *g;     ///< [B, T, H], or null if the operator has none.
  Element* o;                ///< [B, T, H, dim]
  float* ht;                 ///< The final state, [B, H, K, V]. It is not zero on entry.

  // A backward pass has these, and has no `o` and no `ht`.
  const Element* d_o;     ///< [B, T, H, dim]
  Element *dq, *dk, *dv;  ///< [B, T, H, dim]
  float* dbeta;           ///< [B, T, H]
  Element* workspace;     ///< Scratch, as large as q.
};

enum class Operator : std::uint8_t { linear_attention, delta_rule, gated_delta_rule };

/// What a step's kernel computes.
struct Task {
  Operator op = Operator::gated_delta_rule;
  bool ragged = false;  ///< Whether T may be other than a multiple of 64.
  bool backward = false;
  int dim = kDim;
};

/// Hands in the function that launches the kernel of `file`. It returns true.
bool submit(const char* file, void (*launch)(const Problem<float>&), const Task& task);
bool submit(const char* file, void (*launch)(const Problem<Bf16>&), const Task& task);

/// For the course's own tests, which drop each barrier of each solution in turn.
bool keeps_barrier(int index);

}  // namespace course
