#include "harness/operators/based.hpp"

#include <algorithm>
#include <cmath>

#include "chunkwise/based.hpp"
#include "harness/cases/case.hpp"
#include "harness/cases/generate.hpp"
#include "harness/operators/calls.hpp"

namespace chunkwise::harness {
namespace {

constexpr std::int64_t kMaxChunkedK = 16;

/// How many tokens a drawn `h0` has seen.
constexpr std::int64_t kEarlierTokens = 8;

std::vector<TensorSpec> tensors() {
  using enum Axis;
  return with_gradients({
      {"q", Role::input, Kind::vector, {B, T, H, K}},
      {"k", Role::input, Kind::vector, {B, T, H, K}},
      {"v", Role::input, Kind::vector, {B, T, H, V}},
      {"h0", Role::input, Kind::state, {N, H, F, moments}},
      {"cu_seqlens", Role::input, Kind::offsets, {offsets}},
      {"o", Role::output, Kind::vector, {B, T, H, V}},
      {"z", Role::output, Kind::normalizer, {B, T, H}},
      {"ht", Role::output, Kind::state, {N, H, F, moments}},
  });
}

/// The moments of a few earlier tokens. Arbitrary numbers would let z come near 0.
void draw_state(const Recipe& recipe, Tensor& h0) {
  const std::int64_t sequences = h0.shape().front();
  Tensors earlier;
  for (const char* name : {"earlier k", "earlier v"}) {
    const std::int64_t width = earlier.empty() ? recipe.sizes.K : recipe.sizes.V;
    earlier[name] = Tensor(DType::float64, {sequences, kEarlierTokens, recipe.sizes.H, width});
    draw_normal(recipe, earlier, name, 1);
  }
  Tensor unused = earlier["earlier v"];
  reference::forward(BasedArgs{.q = earlier["earlier k"].view(),
                               .k = earlier["earlier k"].view(),
                               .v = earlier["earlier v"].view(),
                               .state_v_first = recipe.settings.state_v_first,
                               .o = unused.view(),
                               .ht = h0.view()});
}

/// `dz` and `dht` are sized to move the gradients about as much as `do` does. `do` is divided by z,
/// so standard normal ones would hide any error in its share.
void draw_inputs(const Recipe& recipe, Tensors& tensors) {
  draw_keys(recipe, tensors, /*unit_length=*/false);
  const auto tokens = static_cast<double>(recipe.sizes.T + kEarlierTokens);
  const auto features = static_cast<double>(based_features(recipe.sizes.K));
  const double weight = recipe.regime.incoming_scale / (recipe.settings.use_norm ? tokens : 1);
  if (recipe.states) {
    draw_state(recipe, tensors.at("h0"));
    draw_normal(recipe, tensors, "dht", weight * std::sqrt(tokens / features));
  }
  if (recipe.extras) {
    draw_normal(recipe, tensors, "dz", weight * std::sqrt(static_cast<double>(recipe.sizes.V)));
  }
}

/// Retention's count, on the F x (V + 1) state.
double flops(const Sizes& sizes, Pass pass) {
  const std::int64_t state = based_features(sizes.K) * (sizes.V + 1);
  const auto product = static_cast<double>(2 * sizes.B * sizes.T * sizes.H * state);
  return (pass == Pass::forward ? 2 : 4) * product;
}

bool has_only_lone_tokens(const Case& c) {
  return std::ranges::all_of(sequence_lengths(c), [](std::int64_t length) { return length <= 1; });
}

/// A token that sees only itself has o = v but for the epsilon, whatever q and k are.
bool cancels(const Case& c, std::string_view result) {
  const bool only_through_o = !c.has("dz") && (result == "dq" || (result == "dk" && !c.has("dht")));
  return only_through_o && c.settings.use_norm && !c.has("h0") && has_only_lone_tokens(c);
}

std::vector<std::string> warnings(const Case& c) {
  if (!c.has("h0")) return {};
  // Entry (0, V) of each state counts its tokens.
  const auto [B, T, H, HV, K, V] = sizes_of(c);
  const int F_axis = c.settings.state_v_first ? 3 : 2;
  const Tensor counts(slice(slice(c["h0"].view(), F_axis, 0, 1), 5 - F_axis, V, V + 1));
  if (all_within(counts, 0, HUGE_VAL)) return {};
  return {"h0 counts fewer than no tokens, so it is not a state of moments and z may vanish"};
}

/// A token meets T / 2 keys and values in the parallel form, and the state twice in the chunked.
reference::Form cheap_form(const Case& c) {
  const auto is_state = [&](const TensorSpec& spec) {
    return spec.kind == Kind::state && c.has(spec.name);
  };
  const auto [B, T, H, HV, K, V] = sizes_of(c);
  const bool parallel = K > kMaxChunkedK && std::ranges::none_of(c.op->tensors, is_state) &&
                        T / 2 * (K + V) < 2 * based_features(K) * V;
  return parallel ? reference::Form::parallel : reference::Form::chunked;
}

BasedArgs args_of(const Call& call) {
  auto args = common_args<BasedArgs>(call);
  args.use_norm = call.settings.use_norm;
  args.z = call["z"];
  args.dz = call["dz"];
  return args;
}

}  // namespace

Operator based() {
  return {
      .name = "based",
      .tensors = tensors(),
      .flags = {"use_norm", "state_v_first"},
      .kernels = {.max_K = 128,
                  .max_V = 256,
                  .max_chunked_K = kMaxChunkedK,
                  .has_parallel_form = true,
                  .saves_states = false},
      .typical = {.B = 2, .T = 1000, .H = 4, .HV = 4, .K = 16, .V = 64},
      .draw_inputs = draw_inputs,
      .flops = flops,
      .cancels = cancels,
      .warnings = warnings,
      .cheap_form = cheap_form,
      .run_reference = run_reference_with<args_of>,
      .plan_cuda = plan_cuda_with<args_of>,
      .run_cuda = run_cuda_with<args_of>,
  };
}

}  // namespace chunkwise::harness
