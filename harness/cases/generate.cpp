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

DType dtype_of(Kind kind, const Recipe& recipe) {
  const DType wide = recipe.dtype == DType::float64 ? DType::float64 : DType::float32;
  if (kind == Kind::vector) return recipe.dtype;
  if (kind == Kind::state || kind == Kind::head_decay) return wide;
  if (kind == Kind::direction || kind == Kind::cache) return wide;
  if (kind == Kind::offsets) return recipe.offset_dtype;
  if (kind == Kind::log_decay) return recipe.gate_dtype.value_or(wide);
  return recipe.scalar_dtype.value_or(recipe.dtype);
}

bool is_wanted(const TensorSpec& spec, const Recipe& recipe) {
  if (spec.only_if_gated && !recipe.gated) return false;
  if (spec.kind == Kind::state) return recipe.states;
  if (spec.kind == Kind::offsets) return !recipe.offsets.empty();
  if (spec.kind == Kind::head_decay) return recipe.regime.gate != Gate::mixed;
  return recipe.extras || !spec.is_extra();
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
    c.tensors[name] = Tensor(dtype_of(op.find(name)->kind, recipe), shape);
  }

  for (std::int64_t i = 0; i < std::ssize(recipe.offsets); ++i) {
    c["cu_seqlens"].set(i, static_cast<double>(recipe.offsets[i]));
  }
  op.draw_inputs(recipe, c.tensors);
  for (const TensorSpec& spec : op.tensors) {
    if (spec.is_result() || !c.has(spec.name) || !is_blank(c[spec.name])) continue;
    const double deviation = spec.role == Role::incoming ? recipe.regime.incoming_scale : 1;
    draw_normal(recipe, c.tensors, spec.name, deviation);
  }
  return c;
}

Shapes shapes_of(const Operator& op, const Recipe& recipe) {
  const bool packed = !recipe.offsets.empty();
  const std::int64_t sequences = packed ? std::ssize(recipe.offsets) - 1 : recipe.sizes.B;
  Shapes shapes;
  for (const TensorSpec& spec : op.tensors) {
    if (!is_wanted(spec, recipe)) continue;
    shapes[spec.name] = shape_of(spec, recipe.sizes, sequences, recipe.settings);
  }
  return shapes;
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

void draw_directions(const Recipe& recipe, Tensors& tensors, const std::string& name) {
  draw_vectors(recipe, name, /*unit_length=*/true, tensors.at(name));
}

void draw_low_rank(const Recipe& recipe, Tensors& tensors) {
  Tensor& b = tensors.at("b");
  const std::int64_t width = b.shape().back();
  const Regime& regime = recipe.regime;
  const Random noise(recipe.seed, "a");
  const Random strengths(recipe.seed, "u");
  const Random lengths(recipe.seed, "lengths");
  const auto length = [&](std::int64_t i) {
    return regime.skewed ? std::exp2(4 * lengths.uniform(i) - 2) : 1;
  };

  draw_directions(recipe, tensors, "b");
  fill_rows(tensors.at("a"), [&](std::int64_t i, std::span<double> row) {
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

void draw_beta(const Recipe& recipe, Tensors& tensors, const std::string& name) {
  const Random random(recipe.seed, name);
  const Interval range = recipe.regime.beta;
  fill_rows(tensors.at(name), [&](std::int64_t token, std::span<double> row) {
    const std::int64_t heads = std::ssize(row);
    for (std::int64_t h = 0; h < heads; ++h) {
      row[h] = std::lerp(range.low, range.high, random.uniform(token * heads + h));
    }
  });
}

void draw_gate(const Recipe& recipe, Tensors& tensors, const std::string& name,
               std::optional<double> least_decay) {
  Tensor& tensor = tensors.at(name);
  const std::int64_t T = tensor.shape()[1];
  const std::int64_t heads = tensor.shape()[2];
  const Random random(recipe.seed, name);
  std::vector<double> rates(heads);
  for (std::int64_t h = 0; h < heads; ++h) {
    const double place = heads == 1 ? 0.5 : static_cast<double>(h) / static_cast<double>(heads - 1);
    rates[h] = std::pow(1e-4, 1 - place);
  }

  fill_rows(tensor, [&](std::int64_t token, std::span<double> row) {
    for (std::int64_t h = 0; h < heads; ++h) {
      const double u = random.uniform(token * heads + h);
      row[h] = least_decay && recipe.regime.gate == Gate::mixed
                   ? std::log(std::lerp(*least_decay, 1.0, u))
                   : log_decay(recipe.regime.gate, u, rates[h], token % T == T / 2);
    }
  });
}

void draw_head_decays(const Recipe& recipe, Tensors& tensors, const std::string& name) {
  Tensor& tensor = tensors.at(name);
  const Random random(recipe.seed, name);
  for (std::int64_t h = 0; h < tensor.size(); ++h) {
    tensor.set(h, log_decay(recipe.regime.gate, random.uniform(h), 1, h == tensor.size() / 2));
  }
}

}  // namespace chunkwise::harness
