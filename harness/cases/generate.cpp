#include "harness/cases/generate.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>
#include <span>

#include "harness/cases/random.hpp"
#include "harness/support/parallel.hpp"
#include "harness/support/text.hpp"

namespace chunkwise::harness {
namespace {

constexpr std::int64_t kElementsWorthAThread = 1 << 16;

/// Calls draw(i, row) for each row along the last dimension, and rounds the row into the tensor.
template <class Draw>
void fill_rows(Tensor& tensor, const Draw& draw) {
  if (tensor.size() == 0) return;
  const std::int64_t width = tensor.shape().back();
  const auto fill = [&](std::int64_t begin, std::int64_t end) {
    std::vector<double> row(width);
    for (std::int64_t i = begin; i < end; ++i) {
      draw(i, std::span(row));
      for (std::int64_t j = 0; j < width; ++j) tensor.set(i * width + j, row[j]);
    }
  };
  parallel_ranges(tensor.size() / width, kElementsWorthAThread / width + 1, fill);
}

/// Rounds draw(i) into each element i.
template <class Draw>
void fill_elements(Tensor& tensor, const Draw& draw) {
  fill_rows(tensor, [&](std::int64_t i, std::span<double> row) {
    for (std::int64_t j = 0; j < std::ssize(row); ++j) row[j] = draw(i * std::ssize(row) + j);
  });
}

void multiply(std::span<double> row, double factor) {
  for (double& x : row) x *= factor;
}

void set_length(std::span<double> row, double length) {
  const double squares = std::inner_product(row.begin(), row.end(), row.begin(), 0.0);
  if (squares > 0) multiply(row, length / std::sqrt(squares));
}

void draw_normal(const Random& random, double deviation, Tensor& tensor) {
  fill_rows(tensor, [&](std::int64_t i, std::span<double> row) {
    random.normal_row(i, row);
    multiply(row, deviation);
  });
}

/// How far keys stray from their head's centre, if they have one.
std::optional<double> spread_of(Keys keys) {
  if (keys == Keys::cosine_90) return 1.0 / 3;
  if (keys == Keys::cosine_99) return 0.1;
  if (keys == Keys::equal) return 0;
  return std::nullopt;
}

void draw_vectors(const Recipe& recipe, const std::string& name, bool unit_length, Tensor& tensor) {
  const std::int64_t heads = tensor.shape()[2];
  const std::int64_t width = tensor.shape()[3];
  const Random random(recipe.seed, name);
  const std::optional<double> spread = spread_of(recipe.regime.keys);
  Tensor centres(DType::float64, {heads, width});
  draw_normal(Random(recipe.seed, name + " centres"), 1, centres);

  fill_rows(tensor, [&](std::int64_t i, std::span<double> row) {
    random.normal_row(i, row);
    for (std::int64_t j = 0; spread && j < width; ++j) {
      row[j] = centres[i % heads * width + j] + *spread * row[j];
    }
    if (recipe.regime.keys == Keys::tiny) {
      set_length(row, i / heads == 1 ? 0 : 1e-4);
    } else if (unit_length) {
      set_length(row, 1);
    }
  });
}

double log_decay(Gate gate, double u, double head_rate, bool is_middle_token) {
  switch (gate) {
    case Gate::mixed:
      return -u * head_rate;
    case Gate::zero:
      return 0;
    case Gate::half_zero:
      return std::min(0.0, 1 - 2 * u);
    case Gate::faint:
      return -u / 1000;
    case Gate::steady:
      return -1.5;
    case Gate::strong:
      return -9 - 2 * u;
    case Gate::spike:
      if (is_middle_token) return -2661;
      break;
    case Gate::weak:
      break;
  }
  return std::log(0.99 + 0.01 * u);
}

/// Log-decays of the regime's Gate, for a tensor with any of the axes of tokens, heads and
/// channels. Without tokens, the heads take their place.
void draw_log_decays(const Operator& op, const Recipe& recipe, const TensorSpec& spec,
                     Tensor& tensor) {
  const Shape& shape = tensor.shape();
  const int head_axis = std::max(spec.position_of(Axis::H), spec.position_of(Axis::HV));
  const std::int64_t heads = shape[head_axis];
  const std::int64_t channels = element_count({shape.begin() + head_axis + 1, shape.end()});
  const std::int64_t T = spec.has_tokens() ? shape[1] : 1;
  const Gate gate = recipe.regime.gate;
  const Random random(recipe.seed, spec.name);
  std::vector<double> rates(heads);
  for (std::int64_t h = 0; h < heads; ++h) {
    const double place = heads == 1 ? 0.5 : static_cast<double>(h) / static_cast<double>(heads - 1);
    rates[h] = std::pow(1e-4, 1 - place);
  }

  fill_elements(tensor, [&](std::int64_t i) {
    const double u = random.uniform(i);
    if (gate == Gate::mixed && op.least_ordinary_decay) {
      return std::log(std::lerp(*op.least_ordinary_decay, 1.0, u));
    }
    const std::int64_t h = i / channels % heads;
    const std::int64_t t = i / channels / heads % T;
    return log_decay(gate, u, rates[h], spec.has_tokens() ? t == T / 2 : h == heads / 2);
  });
}

/// The rows in use in each sequence's caches.
void draw_lengths(const Recipe& recipe, const Random& random, Tensor& lengths) {
  const auto L = static_cast<double>(recipe.sizes.T);
  fill_elements(lengths, [&](std::int64_t b) {
    if (b == 0 || recipe.full_caches) return L - 1;
    return b == 1 ? 0 : std::floor(L * random.uniform(b));
  });
}

void draw_by_meaning(const Operator& op, const Recipe& recipe, const TensorSpec& spec,
                     Tensor& tensor) {
  const Random random(recipe.seed, spec.name);
  const Regime& regime = recipe.regime;
  if (spec.role == Role::incoming) {
    draw_normal(random, regime.incoming_scale, tensor);
  } else if (spec.meaning == Meaning::offsets) {
    fill_elements(tensor, [&](std::int64_t i) { return static_cast<double>(recipe.offsets[i]); });
  } else if (spec.meaning == Meaning::lengths) {
    draw_lengths(recipe, random, tensor);
  } else if (spec.meaning == Meaning::log_decay) {
    draw_log_decays(op, recipe, spec, tensor);
  } else if (spec.meaning == Meaning::strength) {
    fill_elements(tensor, [&](std::int64_t i) {
      return std::lerp(regime.beta.low, regime.beta.high, random.uniform(i));
    });
  } else if (spec.meaning == Meaning::direction) {
    draw_vectors(recipe, spec.name, /*unit_length=*/true, tensor);
  } else {
    draw_normal(random, 1, tensor);
  }
}

bool is_wanted(const Operator& op, const TensorSpec& spec, const Recipe& recipe) {
  if (!spec.needs.empty() && !is_wanted(op, *op.find(spec.needs), recipe)) return false;
  if (spec.presence == Presence::required) return true;
  if (spec.meaning == Meaning::state) return recipe.states;
  if (spec.meaning == Meaning::offsets) return !recipe.offsets.empty();
  if (&spec == op.gate()) return recipe.gated;
  if (&spec == op.head_decay()) return recipe.regime.gate != Gate::mixed;
  return recipe.extras;
}

/// Whether nothing was drawn yet: a new tensor is NaN, and a drawn one never is.
bool is_blank(const Tensor& tensor) { return tensor.size() > 0 && std::isnan(tensor[0]); }

/// What describe() does not say of the recipe's case.
std::string origin_of(const Recipe& recipe) {
  constexpr std::size_t kMostOffsetsShown = 20;
  const auto& [keys, beta, gate, incoming_scale, skewed] = recipe.regime;
  std::string text = concat("seed=", recipe.seed);
  text += concat(" keys=", name_of(keys));
  text += concat(" beta=[", beta.low, ", ", beta.high, "]");
  text += concat(" gate=", name_of(gate));
  if (incoming_scale != 1) text += concat(" incoming_scale=", incoming_scale);
  if (skewed) text += " skewed";
  if (!recipe.offsets.empty() && recipe.offsets.size() <= kMostOffsetsShown) {
    text += concat(" offsets=", bracketed(recipe.offsets));
  }
  return text;
}

}  // namespace

Case generate(const Operator& op, Recipe recipe) {
  if (recipe.regime.beta.high == kOrdinaryBeta) recipe.regime.beta.high = op.ordinary_beta;
  Case c{.op = &op, .settings = recipe.settings, .origin = origin_of(recipe)};
  for (const auto& [name, shape] : shapes_of(op, recipe)) {
    c.tensors[name] = Tensor(dtype_of(*op.find(name), recipe), shape);
  }

  if (op.draw_inputs) op.draw_inputs(recipe, c.tensors);
  for (const TensorSpec& spec : op.tensors) {
    if (spec.is_result() || !c.has(spec.name)) continue;
    if (spec.type == TypeRule::indices || is_blank(c[spec.name])) {
      draw_by_meaning(op, recipe, spec, c[spec.name]);
    }
  }
  return c;
}

Shapes shapes_of(const Operator& op, const Recipe& recipe) {
  const bool packed = !recipe.offsets.empty();
  const std::int64_t sequences = packed ? std::ssize(recipe.offsets) - 1 : recipe.sizes.B;
  Shapes shapes;
  for (const TensorSpec& spec : op.tensors) {
    if (!is_wanted(op, spec, recipe)) continue;
    shapes[spec.name] = shape_of(spec, recipe.sizes, sequences, recipe.settings);
  }
  return shapes;
}

DType dtype_of(const TensorSpec& spec, const Recipe& recipe) {
  const DType wide = recipe.dtype == DType::float64 ? DType::float64 : DType::float32;
  if (spec.type == TypeRule::working) return recipe.dtype;
  if (spec.type == TypeRule::float32) return wide;
  if (spec.type == TypeRule::indices) return recipe.offset_dtype;
  if (spec.meaning == Meaning::log_decay) return recipe.gate_dtype.value_or(wide);
  return recipe.scalar_dtype.value_or(recipe.dtype);
}

std::vector<std::int64_t> offsets_for(const std::vector<std::int64_t>& lengths) {
  std::vector<std::int64_t> offsets(lengths.size() + 1);
  std::partial_sum(lengths.begin(), lengths.end(), offsets.begin() + 1);
  return offsets;
}

void draw_normal(const Recipe& recipe, Tensors& tensors, const std::string& name,
                 double deviation) {
  draw_normal(Random(recipe.seed, name), deviation, tensors.at(name));
}

void draw_keys(const Recipe& recipe, Tensors& tensors, bool unit_length) {
  for (const char* name : {"q", "k"}) draw_vectors(recipe, name, unit_length, tensors.at(name));
}

void draw_low_rank(const Recipe& recipe, Tensors& tensors, const std::string& reader,
                   const std::string& writer) {
  Tensor& b = tensors.at(writer);
  const std::int64_t width = b.shape().back();
  const Regime& regime = recipe.regime;
  const Random noise(recipe.seed, reader);
  const Random strengths(recipe.seed, "u");
  const Random lengths(recipe.seed, "lengths");
  const auto length = [&](std::int64_t i) {
    return regime.skewed ? std::exp2(4 * lengths.uniform(i) - 2) : 1;
  };

  draw_vectors(recipe, writer, /*unit_length=*/true, b);
  fill_rows(tensors.at(reader), [&](std::int64_t i, std::span<double> row) {
    noise.normal_row(i, row);
    set_length(row, regime.skewed ? 0.5 : 0.1);
    for (std::int64_t j = 0; j < width; ++j) row[j] += b[i * width + j];
    const double u = std::lerp(regime.beta.low, regime.beta.high, strengths.uniform(i));
    set_length(row, -u / length(i));
  });
  if (!regime.skewed) return;
  fill_rows(b, [&](std::int64_t i, std::span<double> row) {
    for (std::int64_t j = 0; j < width; ++j) row[j] = length(i) * b[i * width + j];
  });
}

}  // namespace chunkwise::harness
