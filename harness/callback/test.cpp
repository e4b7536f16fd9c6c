// verify::test(): a kernel against a suite and the properties.
#include <algorithm>
#include <optional>

#include "chunkwise/verify.hpp"
#include "core/checks.hpp"
#include "harness/callback/memory.hpp"
#include "harness/callback/properties.hpp"
#include "harness/callback/shrink.hpp"
#include "harness/diagnosis/diagnosis.hpp"
#include "harness/files/limits.hpp"
#include "harness/support/text.hpp"

namespace chunkwise::harness {
namespace {

namespace fs = std::filesystem;

/// What came of one check.
struct Attempt {
  std::optional<Verdict> verdict{};  ///< Absent if the kernel declined.
  Case c{};                          ///< With the results that were judged, if there are any.
  std::string complaint{};           ///< What was wrong, unless the results say it all.
  bool has_results = true;
};

class Tester {
 public:
  Tester(const Operator& op, const verify::Kernel& kernel, const verify::Options& options)
      : op_(op), kernel_(kernel), options_(options), built_for_{options.dtype,  options.K,
                                                                options.V,      options.backward,
                                                                options.states, options.seed} {}

  verify::Outcome test() const {
    verify::Outcome outcome;
    const std::vector<Check> all = checks();
    for (int i = 0; i < std::ssize(all) && outcome.failed.empty(); ++i) {
      if (options_.progress) options_.progress(all[i].trial.name, i, static_cast<int>(all.size()));
      Attempt attempt = try_out(all[i], all[i].trial);
      outcome.passed += attempt.verdict == Verdict::pass ? 1 : 0;
      outcome.declined += attempt.verdict ? 0 : 1;
      outcome.ill_conditioned += attempt.verdict == Verdict::ill_conditioned ? 1 : 0;
      if (attempt.verdict == Verdict::wrong) report_failure(all[i], std::move(attempt), outcome);
    }
    outcome.text +=
        concat(op_.name, ": ", outcome.failed.empty() ? 0 : 1, " failed, ", outcome.passed,
               " passed, ", outcome.declined, " declined and ", outcome.ill_conditioned,
               " too ill-conditioned to judge, of ", all.size(), " checks\n");
    return outcome;
  }

 private:
  std::vector<Check> checks() const {
    std::vector<Check> all;
    if (!options_.suite.empty()) {
      for (const Trial& trial : suite(op_, options_.suite, built_for_)) all.push_back({trial});
    }
    for (const Check& check : properties(op_, built_for_, options_)) all.push_back(check);
    for (const Check& check : all) {
      const Recipe& recipe = check.trial.recipe;
      check_call(op_, recipe.settings, shapes_of(op_, recipe), recipe.offsets);
    }
    return all;
  }

  JudgeOptions judging(const Trial& trial) const {
    return {.precision = trial.precision ? trial.precision : options_.precision};
  }

  /// Only a convention can make an ill-conditioned case wrong, so only then is one looked for.
  Verdict verdict_on(const Case& c, const Trial& trial) const {
    const Verdict verdict = judge(c, judging(trial)).verdict();
    return verdict == Verdict::ill_conditioned ? diagnose(c, judging(trial)).verdict : verdict;
  }

  Attempt judged(Case c, const Trial& trial) const { return {verdict_on(c, trial), std::move(c)}; }

  /// A property holds if the two ways give the same finite bits. Otherwise they may just round
  /// differently, so each is judged.
  Attempt compare(Case c, Case other, const Check& check, const Trial& trial) const {
    const bool same = other.tensors == c.tensors;
    const auto is_finite_in = [&](const TensorSpec& spec) { return is_finite(c[spec.name]); };
    if (same && std::ranges::all_of(results_of(c), is_finite_in)) return {Verdict::pass};
    if (!same && check.same_bits) {
      return {Verdict::wrong, std::move(other), "the same call gave other bits the next time"};
    }
    Attempt first = judged(std::move(c), trial);
    return first.verdict == Verdict::wrong ? std::move(first) : judged(std::move(other), trial);
  }

  Attempt try_out(const Check& check, const Trial& trial) const {
    Case blank = generate(op_, trial);
    try {
      Memory memory(blank);  // It lives on, so that the other way has other addresses.
      const Case c = memory.run(kernel_, blank);
      return check.other_way ? compare(c, check.other_way(kernel_, c), check, trial)
                             : judged(c, trial);
    } catch (const Declined&) {
      return {};
    } catch (const Misbehaved& misdeed) {
      return {Verdict::wrong, std::move(blank), defused(misdeed.what()), /*has_results=*/false};
    }
  }

  void report_failure(const Check& check, Attempt failure, verify::Outcome& outcome) const {
    const std::string first = describe(failure.c);
    const Trial smallest = shrink(check.trial, built_for_, [&](const Trial& trial) {
      Attempt attempt = try_out(check, trial);
      if (attempt.verdict != Verdict::wrong || attempt.complaint != failure.complaint) return false;
      failure = std::move(attempt);
      return true;
    });

    outcome.failed = check.trial.name;
    outcome.text =
        concat(outcome.failed, " failed on ", first, "\n  shrunk to ", describe(failure.c), "\n");
    if (!failure.complaint.empty()) outcome.text += concat("  ", failure.complaint, "\n");
    if (failure.has_results) {
      outcome.text += describe_findings(diagnose(failure.c, judging(smallest)));
    }
    if (options_.save_in.empty()) return;
    try {
      outcome.saved = save(failure.c, smallest);
      outcome.text += concat("  saved in ", defused(outcome.saved), "\n");
    } catch (const std::exception& trouble) {  // The diagnosis is worth more than the file.
      outcome.text += concat("  not saved: ", defused(trouble.what()), "\n");
    }
  }

  fs::path save(const Case& c, const Trial& trial) const {
    fs::create_directories(options_.save_in);
    const std::string stem = concat(op_.name, "-", trial.name);
    fs::path path = options_.save_in / (stem + ".safetensors");
    for (int copy = 2; fs::exists(fs::symlink_status(path)); ++copy) {
      path.replace_filename(concat(stem, "-", copy, ".safetensors"));
    }
    write_case(path, c, IfExists::refuse, judging(trial).precision);
    return path;
  }

  const Operator& op_;
  const verify::Kernel& kernel_;
  const verify::Options& options_;
  SuiteOptions built_for_;
};

}  // namespace
}  // namespace chunkwise::harness

namespace chunkwise::verify {

Outcome test(std::string_view op, const Kernel& kernel, const Options& options) {
  if (!kernel) core::refuse("kernel", "a function", "none");
  core::check_dtype("dtype", options.dtype, core::kFloatingTypes);
  if (options.precision) core::check_dtype("precision", *options.precision, core::kFloatingTypes);
  return harness::Tester(harness::operator_named(op), kernel, options).test();
}

}  // namespace chunkwise::verify
