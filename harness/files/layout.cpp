#include "harness/files/layout.hpp"

#include <algorithm>
#include <cmath>
#include <stdexcept>

#include "harness/cases/parts.hpp"
#include "harness/judge/judge.hpp"
#include "harness/judge/truth.hpp"
#include "harness/support/text.hpp"

namespace chunkwise::harness {
namespace {

/// The most tokens that are computed to tell a layout.
constexpr std::int64_t kSampledTokens = 256;

/// A misfit under this is a fit, and two that differ by less are alike.
constexpr double kSlight = 0.1;

/// Fewer numbers than this may be parallel by chance.
constexpr std::int64_t kTooFewToCompare = 8;

/// The last head of the longest sequence. (The first token of the first head is in the same place
/// in both layouts.)
Case sample_of(const Case& c) {
  Case head = take_longest_sequence(take_key_head(c, sizes_of(c).H - 1));
  // Most slots of a pool fit either layout.
  if (head.has_pool() && head.has("o")) head.tensors.erase("ht");
  const bool is_long = sizes_of(head).T > kSampledTokens;
  return is_long && head.has("o") ? take_first_outputs(head, kSampledTokens) : head;
}

/// The sine of the angle between a result and its truth, averaged over the results of a sample.
/// Unlike the error, it is small for a kernel that has only its scale wrong.
double misfit(const Case& c) {
  const Case sample = sample_of(c);
  const std::vector<TensorSpec> results = results_of(sample);
  if (results.empty()) return 0;
  const Truth truth(sample);
  double sum = 0;
  for (const TensorSpec& spec : results) {
    const Tensor& result = sample[spec.name];
    const double error = truth.error_of(spec.name, result);
    const double cosine = dot(result, truth[spec.name]) / norm(result) / norm(truth[spec.name]);
    const double sine =
        result.size() < kTooFewToCompare ? 1 : std::sqrt(std::abs(1 - cosine * cosine));
    sum += std::fmin(std::fmin(error, sine), 1);  // fmin passes over NaN.
  }
  return sum / static_cast<double>(results.size());
}

/// Flattens each parameter of the gate that is [heads], or for HV_K [heads, K], but for dimensions
/// of 1.
void flatten_parameters(const Operator& op, Shapes& shapes, std::vector<std::string>& notes) {
  const std::int64_t K = shapes.contains("q") && !shapes["q"].empty() ? shapes["q"].back() : 0;
  for (auto& [name, shape] : shapes) {
    const TensorSpec& spec = *op.find(name);
    if (!spec.is_gate_parameter() || shape.size() == 1) continue;
    Shape extents = shape;
    std::erase(extents, 1);
    const bool has_channels = spec.axes[0] == Axis::HV_K && extents.size() == 2 && extents[1] == K;
    if (extents.size() > 1 && !has_channels) continue;
    notes.push_back(concat("read ", name, " of shape ", bracketed(shape), " as flat"));
    shape = {element_count(shape)};
  }
}

/// Adds the batch to a call that lacks it, and takes away the dimensions of 1 that the format
/// lacks.
Unfolding with_standard_ranks(const Operator& op, Unfolding stored) {
  auto& [shapes, notes] = stored;
  const bool lacks_batch = shapes.contains("q") && shapes["q"].size() == 3;
  if (lacks_batch) notes.emplace_back("read with a batch of 1, as q has three dimensions");

  flatten_parameters(op, shapes, notes);
  std::vector<std::string> trimmed;
  for (auto& [name, shape] : shapes) {
    const std::vector<Axis>& axes = op.find(name)->axes;
    const bool is_one_state =
        axes[0] == Axis::N && !op.find(name)->is_slots() && shape.size() + 1 == axes.size();
    if (lacks_batch && (axes[0] == Axis::B || is_one_state)) shape.insert(shape.begin(), 1);
    if (shape.size() > axes.size() && shape.back() == 1) trimmed.push_back(name);
    while (shape.size() > axes.size() && shape.back() == 1) shape.pop_back();
    if (axes[0] == Axis::chunks && shape.size() == axes.size() + 1) {
      notes.push_back(concat("read ", name, " as the chunks of each batch item in turn"));
      shape[1] *= shape[0];
      shape.erase(shape.begin());
    }
  }
  if (!trimmed.empty()) {
    notes.push_back(concat("read ", listed(trimmed), " without a trailing dimension of 1"));
  }
  return stored;
}

/// Changes the shape of each tensor that has tokens.
Unfolding reshaped(const Operator& op, Unfolding stored, const char* note,
                   const std::function<void(const TensorSpec&, Shape&)>& change) {
  for (auto& [name, shape] : stored.shapes) {
    if (op.find(name)->has_tokens() && !shape.empty()) change(*op.find(name), shape);
  }
  stored.notes.emplace_back(note);
  return stored;
}

/// With the heads of a tensor such as [B, T, H * K] in a dimension of their own. A state tells K
/// and V. Without one, beta or g tells the heads, unless they may be grouped in two ways.
std::optional<Unfolding> with_heads_unfolded(const Operator& op, const Settings& settings,
                                             const Shapes& shapes) {
  const auto last = [&](const char* name, std::size_t back = 1) -> std::int64_t {
    const auto found = shapes.find(name);
    return found != shapes.end() && found->second.size() >= back
               ? found->second.end()[-static_cast<std::ptrdiff_t>(back)]
               : 0;
  };
  const char* state = shapes.contains("h0") ? "h0" : "ht";
  std::int64_t K = last(state, settings.state_v_first ? 1 : 2);
  std::int64_t V = last(state, settings.state_v_first ? 2 : 1);
  if (const std::int64_t heads =
          shapes.contains("beta") || op.has_channel_gate() ? last("beta") : last("g");
      K == 0 && heads > 0) {
    K = last("k") / heads;
    V = last("v") / heads;
    if (op.groups_heads() && K < V && last("k") % V == 0) return std::nullopt;
  }
  if (K == 0 || V == 0) return std::nullopt;
  const auto unfold = [&](const TensorSpec& spec, Shape& shape) {
    const std::int64_t width = spec.axes.back() == Axis::K ? K : V;
    const bool has_width = spec.axes.back() == Axis::K || spec.axes.back() == Axis::V;
    if (!has_width || shape.size() >= spec.axes.size() || shape.back() % width != 0) return;
    shape.back() /= width;
    shape.push_back(width);
  };
  return reshaped(op, {shapes}, "read with the heads folded into the last dimension", unfold);
}

/// The axis whose extent this one must have in such a call.
Axis plainest(Axis axis, const Operator& op, const Shapes& shapes) {
  const bool is_batch = !shapes.contains("cu_seqlens") && !shapes.contains("state_indices");
  if (axis == Axis::N && is_batch) return Axis::B;
  return axis == Axis::HV && !op.groups_heads() ? Axis::H : axis;
}

}  // namespace

std::vector<Unfolding> unfoldings_of(const Operator& op, const Settings& settings,
                                     const Shapes& shapes) {
  std::vector<Unfolding> stored{{shapes}};
  const bool may_be_folded = shapes.contains("q") && shapes.at("q").size() < 4;
  if (const auto unfolded = with_heads_unfolded(op, settings, shapes); unfolded && may_be_folded) {
    stored.push_back(*unfolded);
  }
  const bool may_be_step =
      (shapes.contains("h0") || shapes.contains("ht")) && !shapes.contains("cu_seqlens");
  const char* const step = "read as one token for each sequence";
  std::vector<Unfolding> all;
  for (const Unfolding& one : stored) {
    all.push_back(with_standard_ranks(op, one));
    if (!may_be_step || !shapes.contains("q")) continue;
    const Shape& q = one.shapes.at("q");
    const auto add_token = [](auto&, Shape& shape) { shape.insert(shape.begin() + 1, 1); };
    const auto swap_token = [](auto&, Shape& shape) {
      if (shape.size() > 1 && shape[0] == 1) std::swap(shape[0], shape[1]);
    };
    if (q.size() == 3) all.push_back(with_standard_ranks(op, reshaped(op, one, step, add_token)));
    if (q.size() == 4 && q[0] == 1)
      all.push_back(with_standard_ranks(op, reshaped(op, one, step, swap_token)));
  }
  return all;
}

Shapes misfits_in(const Operator& op, const Settings& settings, const Shapes& shapes) {
  const auto has_rank = [&](const TensorSpec& spec) {
    return shapes.contains(spec.name) && std::ssize(shapes.at(spec.name)) == spec.rank_in(settings);
  };
  const auto axis_of = [&](const TensorSpec& spec, std::size_t i) {
    return plainest(spec.axes_in(settings).at(i), op, shapes);
  };
  std::map<Axis, Shape> votes;
  for (const TensorSpec& spec : op.tensors) {
    for (int i = 0; has_rank(spec) && i < spec.rank_in(settings); ++i) {
      if (axis_of(spec, i) < Axis::N) votes[axis_of(spec, i)].push_back(shapes.at(spec.name)[i]);
    }
  }
  Shapes misfits;
  for (const TensorSpec& spec : op.tensors) {
    if (!shapes.contains(spec.name)) continue;
    Shape expected = has_rank(spec) ? shapes.at(spec.name) : Shape{};
    for (std::size_t i = 0; i < expected.size(); ++i) {
      const Shape& all = votes[axis_of(spec, i)];
      const auto count = [&](std::int64_t extent) { return std::ranges::count(all, extent); };
      if (!all.empty()) expected[i] = *std::ranges::max_element(all, {}, count);
    }
    if (!has_rank(spec) || expected != shapes.at(spec.name)) misfits[spec.name] = expected;
  }
  return misfits;
}

Shapes with_heads_exchanged(const Operator& op, Shapes shapes) {
  for (auto& [name, shape] : shapes) {
    if (op.find(name)->has_tokens() && shape.size() >= 3) std::swap(shape[1], shape[2]);
  }
  return shapes;
}

Case with_heads_exchanged(const Case& c) {
  Case exchanged{.op = c.op, .settings = c.settings, .origin = c.origin};
  for (const auto& [name, tensor] : c.tensors) {
    const bool has_both = c.op->find(name)->has_tokens();
    exchanged.tensors.emplace(name, has_both ? transposed(tensor.view(), 1, 2) : tensor.view());
  }
  return exchanged;
}

bool looks_heads_first(const Case& as_stored) {
  const Shape& shape = as_stored["q"].shape();
  const bool is_one_row = shape[1] == 1 && shape[2] == 1;
  if (is_one_row || as_stored["q"].size() == 0 || sequence_count(as_stored) == 0) return false;
  const double tokens_first = misfit(as_stored);
  if (tokens_first < kSlight) return false;

  const Case exchanged = with_heads_exchanged(as_stored);
  const double heads_first = misfit(exchanged);
  if (shape[1] < shape[2]) return heads_first < tokens_first + kSlight;
  if (heads_first > kSlight || judge(exchanged).verdict() != Verdict::pass) return false;
  if (judge(as_stored).verdict() == Verdict::pass) return false;
  throw std::invalid_argument(concat(
      "ambiguous: q has shape ", bracketed(shape), ", and the results fit only if that is ",
      "[B, H, T, K]. If it is, pass --layout heads-first. If it is not, the kernel mistakes the ",
      "layout, as --layout tokens-first will show"));
}

}  // namespace chunkwise::harness
