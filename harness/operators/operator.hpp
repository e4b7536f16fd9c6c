// The table of operators. The program, the tests and the benchmark know an operator only by its
// row.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "chunkwise/cuda.hpp"
#include "chunkwise/reference.hpp"
#include "harness/support/tensor.hpp"

namespace chunkwise::harness {

struct Case;
struct Recipe;

enum class Pass : std::uint8_t { forward, backward };

/// The extents that a call's tensors share.
struct Sizes {
  std::int64_t B = 1;   ///< Batch items.
  std::int64_t T = 1;   ///< Tokens in each.
  std::int64_t H = 1;   ///< Key heads.
  std::int64_t HV = 1;  ///< Value heads, or PaTH's query heads: H, or if grouped a multiple.
  std::int64_t K = 1;   ///< Key size.
  std::int64_t V = 1;   ///< Value size.
};

/// The dimensions of tensors: those of Sizes, the N sequences, their N + 1 offsets, the F rows
/// and V + 1 columns of Based's state, the C tokens of a chunk, and the chunks of all sequences.
enum class Axis : std::uint8_t { B, T, H, HV, K, V, N, offsets, F, moments, C, chunks };

/// The part that a tensor plays in a call.
enum class Role : std::uint8_t {
  input,     ///< Read by both passes.
  output,    ///< Written by the forward pass.
  incoming,  ///< The gradient of an output, read by the backward pass.
  gradient,  ///< The gradient of an input, written by the backward pass.
  stage,     ///< A value between the stages of a chunked kernel; see harness/judge/stages.hpp.
};

/// What a tensor holds, which decides its type.
enum class Kind : std::uint8_t {
  vector,      ///< One for each token and head, in the working type.
  scalar,      ///< One for each token and head, in the working type or float32.
  log_decay,   ///< A scalar that is a logarithm.
  state,       ///< One for each sequence and head, in float32 at least. Optional.
  normalizer,  ///< A scalar that is a result on request.
  map,         ///< A scalar for each pair of tokens. Optional, and with no gradient.
  head_decay,  ///< A logarithm for each head, in float32 at least. Optional, and with no gradient.
  direction,   ///< A vector that is in float32 at least: PaTH's w.
  cache,       ///< A result for each token, on request, in float32 at least and with no gradient.
  offsets,     ///< `cu_seqlens`. Optional.
};

/// One tensor of an operator. The gradient of "x" is named "dx".
struct TensorSpec {
  std::string name;
  Role role;
  Kind kind;
  std::vector<Axis> axes;
  bool only_if_gated = false;  ///< Whether it is an optional g, or a result that needs one.

  bool is_optional() const {
    return only_if_gated || (kind != Kind::vector && kind != Kind::direction &&
                             kind != Kind::scalar && kind != Kind::log_decay);
  }
  bool is_extra() const {
    return kind == Kind::normalizer || kind == Kind::map || kind == Kind::cache;
  }
  bool is_result() const { return role != Role::input && role != Role::incoming; }
};

/// The arguments of a call that are not tensors.
struct Settings {
  std::optional<double> scale{};
  bool use_qk_l2norm = false;
  bool state_v_first = false;
  bool use_norm = true;
  std::int64_t chunk_size = 64;  ///< Of the kernel that is judged, and of the stage results.
};

/// A setting that is on or off, and its name in case files.
struct Flag {
  std::string_view name;
  bool Settings::* member;

  bool is_default_in(const Settings& settings) const {
    return settings.*member == Settings{}.*member;
  }
};

inline constexpr std::array kFlags{Flag{"use_qk_l2norm", &Settings::use_qk_l2norm},
                                   Flag{"state_v_first", &Settings::state_v_first},
                                   Flag{"use_norm", &Settings::use_norm}};

/// What an operator's CUDA kernels offer.
struct Kernels {
  std::int64_t max_K;
  std::int64_t max_V;
  std::int64_t max_chunked_K;  ///< Past it, only the recurrent rung carries a state.
  bool has_parallel_form;
  bool saves_states;          ///< Whether the chunked form keeps any at checkpoint level 0.
  bool saves_output = false;  ///< Whether the backward pass needs what the forward pass saved.
};

/// The arguments of any operator, by name.
struct Call {
  ByName<View> views;
  Settings settings;

  /// The view of that name, or the view that stands for an absent tensor.
  View operator[](std::string_view name) const {
    const auto found = views.find(name);
    return found == views.end() ? View{} : found->second;
  }
};

/// The stages of a chunked kernel that are calls of their own.
struct Stages {
  void (*reference_wy)(const Call&, const WyFactors&, const reference::Options&);
  void (*cuda_wy)(const Call&, const WyFactors&, void* stream);
  void (*reference_states)(const Call&, const View& states, const reference::Options&);
};

/// One row of the table.
struct Operator {
  std::string name;
  std::vector<TensorSpec> tensors;
  std::vector<std::string_view> flags;  ///< Those of kFlags that it has.
  Kernels kernels;

  /// A small call that reaches the tuned kernels, for `chunkwise check` and `chunkwise info`.
  Sizes typical;

  /// Draws the inputs that are not standard normal.
  void (*draw_inputs)(const Recipe&, Tensors&);

  /// The floating-point operations of the token recurrence: the useful work, whatever a form does.
  double (*flops)(const Sizes&, Pass);

  /// Whether a result is, by the algebra, a small difference of large terms in this case.
  bool (*cancels)(const Case&, std::string_view result);

  /// A sentence for each way in which the inputs leave the ranges where accuracy is promised.
  std::vector<std::string> (*warnings)(const Case&);

  /// The form of the reference that judges a case: chunked, unless another is much cheaper.
  reference::Form (*cheap_form)(const Case&);

  void (*run_reference)(const Call&, Pass, const reference::Options&);
  cuda::Plan (*plan_cuda)(const Call&, const cuda::Options&);
  void (*run_cuda)(const Call&, Pass, const cuda::Resources&, const cuda::Options&);

  const Stages* stages = nullptr;  ///< Null unless it has a WY step.
  double ordinary_beta = 1;        ///< On ordinary inputs, beta is uniform between 0 and this.
  std::vector<TensorSpec> stage_tensors{};  ///< The table derives them from the rest.

  /// The tensor of that name, or null if the operator has none.
  const TensorSpec* find(std::string_view tensor) const;

  bool has_flag(std::string_view flag) const;

  /// Whether it may have more value heads, or query heads, than key heads.
  bool groups_heads() const;

  /// Whether it is the query heads that Axis::HV counts.
  bool groups_queries() const;

  /// Whether it has a state of fixed size, with `h0` and `ht`.
  bool has_state() const { return find("h0") != nullptr; }

  /// Whether a regime's `beta` means anything to it, and whether its `gate` does.
  bool has_beta() const { return find("beta") || find("a"); }
  bool has_gate() const { return find("g") || find("log_decay"); }
};

/// Every operator.
std::span<const Operator> operators();

/// Throws std::invalid_argument, listing the known names, if there is no such operator.
const Operator& operator_named(std::string_view name);

/// The same, but for a call: the library has one for both delta rules, which is gated if it has g.
const Operator& operator_for(std::string_view name, bool has_g);

/// The inputs and outputs given, followed by the gradient of each that has one.
std::vector<TensorSpec> with_gradients(std::vector<TensorSpec> tensors);

}  // namespace chunkwise::harness
