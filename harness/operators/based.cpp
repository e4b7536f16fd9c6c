// How Based is tested.
#include <algorithm>
#include <cmath>

#include "harness/cases/case.hpp"
#include "harness/cases/generate.hpp"
#include "harness/operators/traits.hpp"

namespace chunkwise::harness {
namespace {

/// How many tokens a drawn `h0` has seen.
constexpr std::int64_t kEarlierTokens = 8;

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

std::optional<std::string> own_warning(const Case& c) {
  if (!c.has("h0")) return std::nullopt;
  // Entry (0, V) of each state counts its tokens.
  const auto [B, T, H, HV, K, V] = sizes_of(c);
  const int F_axis = c.settings.state_v_first ? 3 : 2;
  const Tensor counts(slice(slice(c["h0"].view(), F_axis, 0, 1), 5 - F_axis, V, V + 1));
  if (all_within(counts, 0, HUGE_VAL)) return std::nullopt;
  return "h0 counts fewer than no tokens, so it is not a state of moments and z may vanish";
}

/// A token meets T / 2 keys and values in the parallel form, and the state twice in the chunked.
reference::Form cheap_form(const Case& c) {
  const auto is_state = [&](const TensorSpec& spec) {
    return spec.meaning == Meaning::state && c.has(spec.name);
  };
  const auto [B, T, H, HV, K, V] = sizes_of(c);
  const bool parallel = K > c.op->kernels.max_chunked_K &&
                        std::ranges::none_of(c.op->tensors, is_state) &&
                        T / 2 * (K + V) < 2 * based_features(K) * V;
  return parallel ? reference::Form::parallel : reference::Form::chunked;
}

}  // namespace

template <>
Traits traits_of<BasedArgs>(const core::Schema& /*schema*/) {
  return {
      .typical = {.B = 2, .T = 1000, .H = 4, .HV = 4, .K = 16, .V = 64},
      .flops = flops,
      .draw_inputs = draw_inputs,
      .cancels = cancels,
      .own_warning = own_warning,
      .cheap_form = cheap_form,
  };
}

}  // namespace chunkwise::harness
