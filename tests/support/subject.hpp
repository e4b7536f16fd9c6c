// What the shared tests loop over: each operator of the table on each backend of the platform.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "harness/cases/generate.hpp"
#include "tests/support/claim.hpp"
#include "tests/support/staged.hpp"

namespace chunkwise::tests {

/// One way to compute the operators.
struct Backend {
  std::string name;
  DType dtype;                                    ///< The working type.
  std::optional<reference::Options> reference{};  ///< Absent for a CUDA backend.
  cuda::Rung rung = cuda::Rung::automatic;
  cuda::Form form = cuda::Form::automatic;
  bool is_main = true;  ///< False if only the tests of every backend run it.

  bool is_parallel() const;

  /// Whether this is the kernels' token-by-token rung.
  bool is_by_token() const { return rung == cuda::Rung::recurrent; }

  /// All do but the kernels' parallel form.
  bool carries_states() const { return form != cuda::Form::parallel; }
};

/// What one test executable runs on. Each links one definition, from tests/platforms/.
struct Platform {
  std::vector<Backend> backends;
  bool is_slow;  ///< Whether cases must be as small as their purpose allows.
  int trials;    ///< Of each property, unless RC_PARAMS is set.
};

const Platform& platform();

/// Says why a test cannot run on this machine. If nothing fails, the run then counts as skipped.
void report_skipped(const std::string& why);

/// Each rung in each type that it takes, and the parallel form.
std::vector<Backend> cuda_backends();

/// The first on a slow platform, and otherwise the second.
inline int small_or_large(int small, int large) { return platform().is_slow ? small : large; }

/// How to make a call, apart from what the case says.
struct How {
  Layout layout = Layout::dense;
  int checkpoint_level = 1;
  bool split_sequences = true;
  bool state_in_place = false;      ///< As in Placement.
  std::optional<Axis> broadcast{};  ///< Likewise.
  bool deterministic = false;
};

/// A call whose bits repeat, and do not depend on the rest of its batch.
inline constexpr How kBitForBit{.split_sequences = false, .deterministic = true};

struct Subject {
  const Operator& op;
  const Backend& backend;

  /// The precision that the backend promises.
  DType precision() const;

  /// Whether the operator has a state, and the backend carries it.
  bool carries_states() const { return op.has_state() && backend.carries_states(); }

  /// Whether that state may be in a pool.
  bool takes_pools() const { return op.has_pools() && backend.carries_states(); }

  /// Whether this is the token-by-token rung on the host double, where a token of one head costs
  /// milliseconds for each 32 value columns.
  bool is_costly() const;

  cuda::Options cuda_options(const How& how = {}) const;

  /// The nearest recipe that the operator and the backend can take, so that one recipe serves all
  /// subjects. What they lack is dropped, and a head size past their limit wraps around it.
  Recipe fit(Recipe recipe) const;

  /// The case of the fitted recipe.
  Case make(const Recipe& recipe) const;

  /// What cuda::plan() says of that case, which is never made.
  cuda::Plan plan(Recipe recipe, const How& how = {}) const;

  /// The case with the backend's results. Throws if the backend writes anything else.
  Case run(Case c, const How& how = {}) const;

  /// run(). If that prepared its chunks first, as KDA does with few heads, then also a run in
  /// rounds, as on a full GPU.
  std::vector<Case> run_each_way(const Case& c, How how = {}) const;

  /// That the backend's results for the recipe agree with the truth, in each of those ways.
  Claim gets_right(const Recipe& recipe, const How& how = {}) const;
};

/// Each operator on each form of the reference, or on each rung and form in one type.
std::vector<Subject> subjects();

/// Those of which something is true.
std::vector<Subject> subjects_where(const std::function<bool(const Subject&)>& is_wanted);

/// Those whose operator has a tensor or a flag of this name.
std::vector<Subject> subjects_with(std::string_view name);

/// Those whose operator has a tensor of this meaning.
std::vector<Subject> subjects_with(Meaning meaning);

/// Those whose operator has grouped heads.
std::vector<Subject> grouping_subjects();

/// Those that carry states.
std::vector<Subject> stateful_subjects();

/// Those that take pools.
std::vector<Subject> pooling_subjects();

/// Each operator on each backend. Like those above, it keeps to the command line's selection.
std::vector<Subject> subjects_in_every_type();

/// Shares the variants of one check among the subjects of a slow platform: each subject gets every
/// other variant. A variant still meets each operator on one tensor-core rung, or in one type of
/// each form of the reference. Twins, which share their code, are the plain and the gated delta
/// rule, and KDA and GDN-2: on each backend, a variant meets one of the two.
///
/// On a GPU, and under `--operator` or `--rung`, every subject gets every variant.
class Turns {
 public:
  explicit Turns(int first = 0) : turn_(first) {}

  /// Turns that only twins take, for variants that each have code of their own on each backend.
  static Turns of_twins() {
    Turns turns;
    turns.twins_only_ = true;
    return turns;
  }

  /// Those of the subjects that get the next variant.
  std::vector<Subject> next(const std::vector<Subject>& all = subjects());

 private:
  int turn_;
  bool twins_only_ = false;
};

/// A case with states, grouped heads and a ragged last chunk, at the most used head size.
Recipe ordinary();

/// The same with other head sizes.
Recipe ordinary(std::int64_t K, std::int64_t V);

/// One head of `T` tokens, with states.
Recipe one_head(std::int64_t T);

/// The recipe with every activation that its operator has, as a layer calls it.
Recipe as_a_layer(Recipe recipe);

/// The recipe's heads on packed sequences, in `T` tokens or else as many as the offsets cover.
Recipe packed(Recipe recipe, std::vector<std::int64_t> offsets, std::optional<std::int64_t> T = {});

}  // namespace chunkwise::tests
