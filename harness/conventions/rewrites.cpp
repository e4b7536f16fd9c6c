#include "harness/conventions/rewrites.hpp"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "harness/cases/alterations.hpp"
#include "harness/judge/rows.hpp"

namespace chunkwise::harness {
namespace {

using NameList = std::initializer_list<std::string>;

/// Calls change(tensor) on each of the named tensors that the case has.
void change_each(Case& c, NameList names, const std::function<void(Tensor&)>& change) {
  for (const std::string& name : names) {
    if (c.has(name)) change(c[name]);
  }
}

void drop(Case& c, NameList names) {
  for (const std::string& name : names) c.tensors.erase(name);
}

/// Makes the tensor at least float32, so that rewriting it adds no rounding of note.
Tensor& widened(Tensor& tensor) {
  if (size_of(tensor.dtype()) == 2) tensor = tensor.as(DType::float32);
  return tensor;
}

using Function = std::function<double(double)>;

/// Replaces each element x of an input by f(x). Its gradient is divided by slope(x), if given.
void substitute(Case& c, const std::string& name, const Function& f, const Function& slope) {
  if (!c.has(name)) return;
  Tensor& x = widened(c[name]);
  Tensor* dx = slope && c.has("d" + name) ? &widened(c["d" + name]) : nullptr;
  for (std::int64_t i = 0; i < x.size(); ++i) {
    if (dx) dx->set(i, (*dx)[i] / slope(x[i]));
    x.set(i, f(x[i]));
  }
}

void rescale(Case& c, const std::string& name, double factor) {
  substitute(c, name, [=](double x) { return factor * x; }, [=](double) { return factor; });
}

// What a kernel ignores or misreads.

/// One sequence, which starts from the first one's state and ends in the last one's.
void unpack(Case& c, double /*value*/) {
  if (!c.has("cu_seqlens") || c.has_pool() || sequence_count(c) == 0) return;
  const auto keep = [](std::int64_t n) {
    return [n](Tensor& states) { states = Tensor(slice(states.view(), 0, n, n + 1)); };
  };
  change_each(c, {"h0"}, keep(0));
  change_each(c, {"dht"}, keep(sequence_count(c) - 1));
  drop(c, {"cu_seqlens", "ht", "dh0"});
}

/// Replaces each element of a tensor of indices by f(its position, its value).
void map_indices(Case& c, NameList names, const std::function<double(double, double)>& f) {
  change_each(c, names, [&](Tensor& x) {
    for (std::int64_t i = 0; i < x.size(); ++i) x.set(i, f(static_cast<double>(i), x[i]));
  });
}

/// Lets `state_indices` change, while the call writes the slots that it wrote before.
void spell_out_writes(Case& c) {
  if (c.has_pool()) c.tensors.emplace("write_indices", c["state_indices"]);
}

void start_from_zero(Case& c, double /*value*/) {
  if (c.has_pool()) {
    spell_out_writes(c);
    map_indices(c, {"state_indices"}, [](double, double) { return -1; });
  } else {
    drop_initial_state(c);
  }
}

/// A `slot` of -1 is the last.
void replace_negative(Case& c, NameList names, double slot) {
  if (!c.has_pool()) return;
  if (slot < 0) slot += static_cast<double>(c["h0"].shape()[0]);
  map_indices(c, names, [=](double, double index) { return index < 0 ? slot : index; });
}

void read_negative(Case& c, double slot) {
  spell_out_writes(c);
  replace_negative(c, {"state_indices"}, slot);
}

void ignore_write_indices(Case& c, double /*value*/) {
  drop(c, {"write_indices"});
  c.settings.write_every.reset();
}

// Where a kernel keeps things.

/// The states keep their shape, while their memory is read the other way round.
void transpose(Case& c, NameList states, bool is_back) {
  const auto swap_extents = [](Tensor& state) {
    Shape shape = state.shape();
    std::swap(shape[2], shape[3]);
    state.reshape(shape);
  };
  change_each(c, states, [&](Tensor& state) {
    if (!is_back) swap_extents(state);
    state = Tensor(transposed(state.view(), 2, 3));
    if (is_back) swap_extents(state);
  });
}

template <bool kBack>
void transpose_h0(Case& c, double /*value*/) {
  transpose(c, {"h0", "dh0"}, kBack);
}

template <bool kBack>
void transpose_ht(Case& c, double /*value*/) {
  transpose(c, {"ht", "dht"}, kBack);
}

/// Puts the heads that share a key head by h mod H next to each other, as our h / (HV / H) wants.
template <bool kBack>
void regroup_heads(Case& c, double /*value*/) {
  const Sizes sizes = sizes_of(c);
  for (auto& [name, tensor] : c.tensors) {
    const TensorSpec& spec = *c.op->find(name);
    const int axis = std::max(spec.position_of(Axis::HV), spec.position_of(Axis::HV_K));
    if (axis < 0 || sizes.HV == sizes.H) continue;
    const std::int64_t each = tensor.shape()[axis] / sizes.HV;
    const auto head = [&](auto view, std::int64_t h) {
      return slice(view, axis, h * each, (h + 1) * each);
    };
    const Tensor before = tensor;
    for (std::int64_t theirs = 0; theirs < sizes.HV; ++theirs) {
      const std::int64_t ours = theirs % sizes.H * (sizes.HV / sizes.H) + theirs / sizes.H;
      copy(head(before.view(), kBack ? ours : theirs), head(tensor.view(), kBack ? theirs : ours));
    }
  }
}

// The forms of a gate.

const std::string& gate_of(const Case& c) { return c.op->find(Meaning::log_decay)->name; }

/// Multiplies each row of a tensor by its factor.
void multiply_rows(Tensor& tensor, const RowValues& factors) {
  for (std::int64_t i = 0; i < tensor.size(); ++i) {
    tensor.set(i, tensor[i] * factors[i / (tensor.size() / std::ssize(factors))]);
  }
}

/// A logarithm cannot say that a decay is negative. But with s_t the product of the decays' signs
/// so far, s_t S_t is the state under their sizes, for the values s_t v_t.
void move_signs_out_of_gate(Case& c) {
  const Tensor& decays = c[gate_of(c)];
  const std::int64_t heads = sizes_of(c).HV;
  RowValues signs(decays.size(), 1);
  RowValues last_signs;
  std::int64_t row = c.has("cu_seqlens") ? offsets_of(c).front() * heads : 0;
  for (const std::int64_t length : sequence_lengths(c)) {
    RowValues s(heads, 1);
    for (const std::int64_t end = row + length * heads; row < end; ++row) {
      if (decays[row] < 0) s[row % heads] *= -1;
      signs[row] = s[row % heads];
    }
    last_signs.insert(last_signs.end(), s.begin(), s.end());
  }
  change_each(c, {"v", "o", "do", "dv"}, [&](Tensor& x) { multiply_rows(x, signs); });
  change_each(c, {"ht", "dht"}, [&](Tensor& x) { multiply_rows(x, last_signs); });
}

/// A negative decay whose sign cannot be moved gives NaN, which no case may have.
template <bool kWithGradient>
void take_logarithm(Case& c, double /*value*/) {
  constexpr double kAsGoodAsZero = -100;
  const bool moves_signs =
      takes_negative_decays(c) && c.has(gate_of(c)) && !all_within(c[gate_of(c)], 0, HUGE_VAL);
  if (moves_signs) move_signs_out_of_gate(c);
  const auto logarithm = [=](double decay) {
    return std::max(std::log(moves_signs ? std::abs(decay) : decay), kAsGoodAsZero);
  };
  const Function slope = [](double decay) { return 1 / decay; };
  substitute(c, gate_of(c), logarithm, kWithGradient ? slope : nullptr);
}

template <bool kWithGradient>
void take_exponential(Case& c, double /*value*/) {
  const Function exponential = [](double g) { return std::exp(g); };
  substitute(c, gate_of(c), exponential, kWithGradient ? exponential : nullptr);
}

/// With G the running sum in a chunk, g_t = G_t - G_{t-1}, and dg_t = dG_t + dg_{t+1}.
template <bool kBack>
void take_differences(Case& c, double chunk_size) {
  const std::string& gate = gate_of(c);
  if (!c.has(gate)) return;
  Tensor& g = widened(c[gate]);
  Tensor* dg = c.has("d" + gate) ? &widened(c["d" + gate]) : nullptr;
  const std::int64_t width = element_count({g.shape().begin() + 2, g.shape().end()});
  const double sign = kBack ? -1 : 1;
  std::int64_t start = c.has("cu_seqlens") ? offsets_of(c).front() : 0;
  for (const std::int64_t length : sequence_lengths(c)) {
    for (std::int64_t step = 1; step < length; ++step) {
      const std::int64_t t = kBack ? step : length - step;
      if (t % std::llround(chunk_size) == 0) continue;
      for (std::int64_t i = (start + t) * width; i < (start + t + 1) * width; ++i) {
        g.set(i, g[i] - sign * g[i - width]);
        if (dg) dg->set(i - width, (*dg)[i - width] + sign * (*dg)[i]);
      }
    }
    start += length;
  }
}

/// Kernels differ in the gradient that they give a gate below the floor, so then none is judged.
void raise_to_floor(Case& c, double floor) {
  const std::string& gate = gate_of(c);
  if (!c.has(gate) || all_within(c[gate], floor, HUGE_VAL)) return;
  drop(c, {"d" + gate});
  substitute(c, gate, [=](double g) { return std::max(g, floor); }, nullptr);
}

/// (I + b a') D is D + b (D a)'. So with D a in place of a, the reader's gradient is divided by D,
/// and the gate's loses a da. That division would only magnify the noise under a strong gate.
template <bool kBack>
void read_after_decay(Case& c, double /*value*/) {
  constexpr double kStrong = -5;
  const std::string& reader = c.op->find(Meaning::reader)->name;
  const std::string da = "d" + reader;
  const std::string dg = "d" + gate_of(c);
  const Tensor& g = c[gate_of(c)];
  if (!c.has(da) || !all_within(g, kStrong, HUGE_VAL)) drop(c, {da, dg});
  change_each(c, {reader, da, dg}, [](Tensor& x) { widened(x); });
  Tensor& a = c[reader];
  const double sign = kBack ? -1 : 1;
  change_each(c, {dg}, [&](Tensor& x) {
    const Tensor& of_a = c[da];
    for (std::int64_t i = 0; i < x.size(); ++i) x.set(i, x[i] - sign * a[i] * of_a[i]);
  });
  for (std::int64_t i = 0; i < a.size(); ++i) a.set(i, a[i] * std::exp(sign * g[i]));
  change_each(c, {da}, [&](Tensor& x) {
    for (std::int64_t i = 0; i < x.size(); ++i) x.set(i, x[i] * std::exp(-sign * g[i]));
  });
}

// The forms of the other inputs.

void take_sigmoid(Case& c, double /*value*/) {
  const auto sigmoid = [](double x) { return 1 / (1 + std::exp(-x)); };
  substitute(c, "beta", sigmoid, [=](double x) { return sigmoid(x) * sigmoid(-x); });
}

/// Beta is first kept well inside (0, 1), where it has a logit.
void take_logit(Case& c, double /*value*/) {
  const auto inside = [](double beta) { return std::clamp(beta, 1e-9, 0.999); };
  substitute(
      c, "beta", [=](double beta) { return std::log(inside(beta) / (1 - inside(beta))); },
      [](double beta) { return 1 / (beta * (1 - beta)); });
}

/// x / sqrt(x'x + epsilon) is y / sqrt(y'y + 1e-6), for y = x sqrt(1e-6 / epsilon).
template <bool kBack>
void change_epsilon(Case& c, double epsilon) {
  constexpr double kOurs = 1e-6;
  if (!c.settings.use_qk_l2norm) return;
  for (const char* name : {"q", "k"})
    rescale(c, name, std::pow(kOurs / epsilon, kBack ? -0.5 : 0.5));
}

// The operators that each is for.

bool is_packable(const Operator& op) { return op.find(Meaning::offsets) != nullptr; }
bool has_state(const Operator& op) { return op.has_state(); }
bool has_pools(const Operator& op) { return op.has_pools(); }
bool has_gate(const Operator& op) { return op.has_gate(); }
bool has_gates_of_tokens(const Operator& op) { return op.gate() && !op.is_step(); }
bool has_raw_gate(const Operator& op) { return op.has_setting("use_gate_in_kernel"); }
bool has_norm(const Operator& op) { return op.has_setting("use_qk_l2norm"); }
bool has_heads(const Operator& /*op*/) { return true; }
bool reads_and_decays(const Operator& op) { return op.find(Meaning::reader) && op.gate(); }
bool cannot_activate_beta(const Operator& op) {
  return op.find(Meaning::strength) && !op.has_setting("use_beta_sigmoid_in_kernel");
}

constexpr auto kRewrites = std::to_array<Rewrite>({
    {.name = "ignores_cu_seqlens",
     .applies_to = is_packable,
     .translate = unpack,
     .rules_out = "cu_seqlens"},
    {.name = "ignores_write_indices",
     .applies_to = has_pools,
     .translate = ignore_write_indices,
     .rules_out = "write_indices"},
    {.name = "ignores_state_indices",
     .applies_to = has_pools,
     .translate =
         [](Case& c, double) {
           map_indices(c, {"state_indices"}, [](double n, double) { return n; });
         },
     .rules_out = "state_indices"},
    {"ignores_h0", has_state, start_from_zero, nullptr, Inputs::translated},
    {"ignores_dht", has_state, [](Case& c, double) { drop(c, {"dht"}); }, nullptr,
     Inputs::translated},
    {"ignores_a_log", has_raw_gate, [](Case& c, double) { drop(c, {"A_log", "dA_log"}); }, nullptr,
     Inputs::translated},
    {"ignores_dt_bias", has_raw_gate, [](Case& c, double) { drop(c, {"dt_bias", "ddt_bias"}); },
     nullptr, Inputs::translated},
    {"negative_reads", has_pools, read_negative, nullptr, Inputs::as_drawn, Takes::index},
    {"negative_is", has_pools,
     [](Case& c, double slot) { replace_negative(c, {"state_indices", "write_indices"}, slot); },
     nullptr, Inputs::as_drawn, Takes::index},
    {"transposed_h0", has_state, transpose_h0<false>, transpose_h0<true>},
    {"transposed_ht", has_state, transpose_ht<false>, transpose_ht<true>},
    {"heads_by_modulo", has_heads, regroup_heads<false>, regroup_heads<true>},
    {"linear_gate", has_gate, take_logarithm<true>, take_exponential<true>, Inputs::restored},
    {"linear_gate_with_log_dg", has_gate, take_logarithm<false>, take_exponential<false>,
     Inputs::restored},
    {"base_2_gate", has_gate, [](Case& c, double) { rescale(c, gate_of(c), std::numbers::ln2); },
     [](Case& c, double) { rescale(c, gate_of(c), std::numbers::log2e); }, Inputs::restored},
    {"summed_gate", has_gates_of_tokens, take_differences<false>, take_differences<true>,
     Inputs::restored, Takes::count},
    {"gate_floor", has_gate, raise_to_floor, nullptr, Inputs::as_drawn, Takes::negative},
    {"read_after_decay", reads_and_decays, read_after_decay<false>, read_after_decay<true>},
    {"sigmoid_beta", cannot_activate_beta, take_sigmoid, take_logit, Inputs::restored},
    {"norm_epsilon", has_norm, change_epsilon<false>, change_epsilon<true>, Inputs::as_drawn,
     Takes::positive},
});

}  // namespace

std::span<const Rewrite> rewrites() { return kRewrites; }

bool takes_negative_decays(const Case& c) {
  return c.op->gate() && !c.op->has_channel_gate() && c.op->has_state() && !c.has_pool();
}

}  // namespace chunkwise::harness
