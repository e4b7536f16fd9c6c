#include "tests/stress/configuration.hpp"

#include <algorithm>
#include <vector>

#include "harness/cases/random.hpp"
#include "tests/support/flags.hpp"

namespace chunkwise::tests {
namespace {

/// From here on a sequence may be split, and has more than one of PaTH's blocks.
constexpr std::int64_t kLong = 768;

/// What the reference can afford: the operations of a forward pass, and the elements of `h0`.
constexpr double kMostFlops = 1.5e8;
constexpr std::int64_t kMostStateElements = 1 << 19;

class Dice {
 public:
  explicit Dice(std::uint64_t seed) : random_(seed, "configuration") {}

  std::int64_t between(std::int64_t low, std::int64_t high) {
    const auto choices = static_cast<double>(high - low + 1);
    return low + static_cast<std::int64_t>(random_.uniform(rolls_++) * choices);
  }

  bool one_in(std::int64_t odds) { return between(1, odds) == 1; }

  template <class T>
  T among(const std::vector<T>& choices) {
    return choices[between(0, std::ssize(choices) - 1)];
  }

 private:
  Random random_;
  std::int64_t rolls_ = 0;
};

/// A power of two, or a size between that and the one below: a multiple of 8, or any.
std::int64_t any_head_size(Dice& dice, std::int64_t limit) {
  const auto top = std::min(dice.among<std::int64_t>({16, 32, 64, 64, 128, 128, 256, 512}), limit);
  if (dice.one_in(3)) return top;
  const std::int64_t size = dice.between(top == 16 ? 1 : top / 2 + 1, top);
  return dice.one_in(2) ? size : (size + 7) / 8 * 8;
}

/// A handful, about a whole number of chunks, enough to split, or in between.
std::int64_t any_length(Dice& dice) {
  if (dice.one_in(8)) return dice.between(1, 16);
  if (dice.one_in(6)) return dice.between(kLong, 1400);
  if (!dice.one_in(4)) return dice.between(17, 300);
  const std::int64_t chunks = dice.between(1, 4);
  return 64 * chunks + dice.between(-1, 1);
}

Sizes any_sizes(Dice& dice, const Operator& op) {
  Sizes sizes;
  auto& [B, T, H, HV, K, V] = sizes;
  B = dice.between(1, 3);
  T = any_length(dice);
  H = dice.between(1, 3);
  std::int64_t group = op.groups_heads() ? dice.between(1, 3) : 1;
  K = any_head_size(dice, dice.one_in(3) ? op.kernels.max_K : op.kernels.max_chunked_K);
  V = any_head_size(dice, op.kernels.max_V);

  // Shrink it until the reference can afford it. Two chunks of one head always stay.
  for (HV = H * group; op.flops(sizes, Pass::forward) > kMostFlops; HV = H * group) {
    if (B * HV > 1) {
      std::int64_t& count = *dice.among<std::int64_t*>({&B, &H, &group});
      count = std::max<std::int64_t>(count - 1, 1);
    } else if (T >= 140 && (T < kLong || K * V > 256 * 256 || K > op.kernels.max_chunked_K)) {
      T /= 2;
    } else {
      break;
    }
  }
  return sizes;
}

/// Up to five sequences. Some are empty or short, and tokens may be left at either end.
std::vector<std::int64_t> any_offsets(Dice& dice, std::int64_t T) {
  std::vector<std::int64_t> offsets{dice.one_in(4) ? dice.between(0, T / 2) : 0};
  for (std::int64_t cuts = dice.between(0, 4); cuts > 0; --cuts) {
    const auto reach = dice.among<std::int64_t>({0, 3, 70, T});
    offsets.push_back(std::min(T, offsets.back() + dice.between(0, reach)));
  }
  offsets.push_back(dice.one_in(4) ? dice.between(offsets.back(), T) : T);
  return offsets;
}

Regime any_regime(Dice& dice) {
  using enum Gate;
  Regime regime;
  regime.keys = dice.among<Keys>({Keys::random, Keys::random, Keys::cosine_90});
  regime.beta.high = dice.among<double>({0.1, 1, 2});
  regime.gate =
      dice.among<Gate>({mixed, mixed, zero, half_zero, faint, weak, steady, spike, spread});
  regime.skewed = dice.one_in(3);
  return regime;
}

Recipe any_recipe(Dice& dice, const Operator& op) {
  using enum DType;
  Recipe recipe{.sizes = any_sizes(dice, op), .regime = any_regime(dice)};
  if (recipe.regime.gate == Gate::spread && !op.has_channel_gate())
    recipe.regime.gate = Gate::mixed;
  if (dice.one_in(2)) {
    const std::int64_t tokens = recipe.sizes.B * recipe.sizes.T;
    recipe = packed(recipe, any_offsets(dice, tokens), tokens);
  }
  recipe.states = op.has_state() && !dice.one_in(3);
  if (recipe.states)
    recipe.states = element_count(shapes_of(op, recipe)["h0"]) <= kMostStateElements;
  recipe.extras = dice.one_in(2) && (!op.find(Meaning::attention_map) || recipe.sizes.T <= 400);
  recipe.gated = !dice.one_in(3);

  for (const Flag& flag : flags()) recipe.settings.*flag.member = dice.one_in(2);
  if (dice.one_in(2)) recipe.settings.lower_bound = kUsualLowerBound;
  recipe.settings = valid_for(op, recipe.settings);
  // PaTH scales its gate too, and a negative scale would make of it a growth.
  const double sign = op.find(Meaning::direction) && recipe.gated ? 1 : -1;
  if (dice.one_in(3)) recipe.settings.scale = dice.among<double>({0.05, 0.3, sign * 0.2});
  recipe.dtype = dice.among<DType>({bfloat16, bfloat16, bfloat16, float16, float16, float32});
  recipe.scalar_dtype = dice.among<DType>({recipe.dtype, float32});
  recipe.gate_dtype = dice.among<DType>({recipe.dtype, float32});
  recipe.parameter_dtype = dice.among<DType>({recipe.dtype, float32});
  recipe.offset_dtype = dice.among<DType>({int32, int64});
  return recipe;
}

How any_way_to_call(Dice& dice) {
  using enum Layout;
  How how;
  how.layout = dice.among<Layout>({dense, heads_first, gapped, misaligned});
  how.checkpoint_level = dice.one_in(2) ? 0 : 1;
  if (dice.one_in(3)) how.checkpoint_level = cuda::kAutomaticLevel;
  how.split_sequences = !dice.one_in(4);
  how.deterministic = dice.one_in(2);
  how.state_in_place = dice.one_in(12);
  if (!how.state_in_place && dice.one_in(8)) {
    how.broadcast = dice.among<Axis>({Axis::B, Axis::H, Axis::HV, Axis::N});
  }
  return how;
}

/// Puts the states in a pool, with fewer runs if it would be too large. Only a short call writes
/// after every token.
void add_pool(Dice& dice, const Operator& op, Recipe& recipe) {
  PoolRecipe& pool = recipe.pool.emplace();
  pool.write_indices = dice.one_in(2);
  pool.negative_indices = dice.one_in(2);
  pool.shared_reads = dice.one_in(4);
  if (dice.one_in(2)) return;
  recipe.settings.write_every = recipe.sizes.T <= 64 ? 1 : 64 * dice.between(1, 3);
  const std::int64_t runs = recipe.sizes.T / *recipe.settings.write_every;
  pool.D = dice.between(1, runs + 2);
  while (pool.D > 1 && element_count(shapes_of(op, recipe)["h0"]) > 2 * kMostStateElements) {
    pool.D = *pool.D / 2;
  }
}

}  // namespace

Configuration::Configuration(std::int64_t number) : op(&operators()[number % operators().size()]) {
  Dice dice(number);
  recipe = any_recipe(dice, *op);
  recipe.seed = number;
  how = any_way_to_call(dice);
  if (!how.state_in_place && dice.one_in(3)) {
    absent = dice.among<std::string>({"h0", "ht", "dht", "dh0", "z", "dz", "A_log", "dt_bias"});
  }

  // These rolls come last, so that they change none of the others.
  if (!op->has_pools() || !recipe.states || how.broadcast || !absent.empty()) return;
  if (dice.one_in(2)) recipe.state_dtype = dice.among<DType>({DType::bfloat16, DType::float16});
  if (dice.one_in(2)) add_pool(dice, *op, recipe);
}

Case Configuration::case_for(const Subject& s) const {
  // The head sizes are within the operator's limits, which the recurrent rung takes in full.
  Recipe fitted = s.fit(recipe);
  if (s.backend.is_by_token()) fitted.sizes = recipe.sizes;
  // The tensor cores have no state between the tokens of a chunk.
  if (fitted.settings.write_every == 1 && !s.backend.reference && !s.backend.is_by_token()) {
    fitted.settings.write_every = 64;
  }
  Case c = generate(*op, fitted);
  c.tensors.erase(absent);
  for (const TensorSpec& spec : op->tensors) {
    if (!absent.empty() && spec.needs == absent) c.tensors.erase(spec.name);
  }
  return c;
}

Claim Configuration::is_right_on(const Subject& s) const {
  Case c = case_for(s);
  How way = how;
  way.state_in_place = how.state_in_place && c.has("h0");
  if (way.state_in_place) c = without(Pass::backward, std::move(c));  // That would need h0 again.
  return is_right(s.run(std::move(c), way), s.precision());
}

}  // namespace chunkwise::tests
