#include "tests/support/subject.hpp"

#include <algorithm>
#include <utility>

#include "harness/cases/parts.hpp"
#include "harness/gpu/gpu_case.hpp"
#include "harness/support/text.hpp"
#include "tests/support/cuda_call.hpp"
#include "tests/support/flags.hpp"
#include "tests/support/selection.hpp"

namespace chunkwise::tests {
namespace {

bool is_selected(const Subject& s) {
  const Selection& only = selection();
  return (only.op.empty() || only.op == s.op.name) &&
         (only.rung.empty() || only.rung == name_of(s.backend.rung));
}

/// A size from 1 to `limit`. An odd size stays odd, and a multiple of the limit becomes the limit.
std::int64_t wrapped(std::int64_t size, std::int64_t limit) { return (size - 1) % limit + 1; }

/// Whether another operator has the same kernels, and the same reference. The two are neighbours in
/// the table.
bool has_twin(const Operator& op) {
  return op.find(Meaning::erase_gate) || (op.find(Meaning::strength) && op.has_state());
}

/// It differs between neighbouring operators, between the two tensor-core rungs, between a rung's
/// 16-bit types, and between the two types of a form of the reference.
std::int64_t parity_of(const Subject& s) {
  const Backend& backend = s.backend;
  const bool is_second_type =
      backend.dtype == (backend.reference ? DType::float32 : DType::float16);
  return (&s.op - operators().data()) + (backend.rung == cuda::Rung::portable ? 1 : 0) +
         (is_second_type ? 1 : 0);
}

}  // namespace

std::vector<Backend> cuda_backends() {
  using enum cuda::Rung;
  std::vector<Backend> all;
  for (const cuda::Rung rung : {hopper, portable}) {
    const std::string name(name_of(rung));
    for (const DType dtype : {DType::bfloat16, DType::float16}) {
      const bool is_main = dtype == DType::bfloat16;
      all.push_back({name, dtype, {}, rung, cuda::Form::automatic, is_main});
      all.push_back({name + "-parallel", dtype, {}, rung, cuda::Form::parallel, is_main});
    }
  }
  for (const DType dtype : {DType::float32, DType::bfloat16, DType::float16}) {
    all.push_back({"recurrent", dtype, {}, recurrent, {}, dtype == DType::float32});
  }
  return all;
}

bool Backend::is_parallel() const {
  return reference ? reference->form == reference::Form::parallel : form == cuda::Form::parallel;
}

DType Subject::precision() const {
  return backend.reference ? backend.reference->arithmetic
                           : precision_of(backend.rung, backend.dtype);
}

bool Subject::is_costly() const { return platform().is_slow && backend.is_by_token(); }

cuda::Options Subject::cuda_options(const How& how) const {
  return {backend.rung, how.checkpoint_level, how.split_sequences, backend.form, how.deterministic};
}

Recipe Subject::fit(Recipe recipe) const {
  recipe.dtype = backend.dtype;
  recipe.states = recipe.states && carries_states();
  recipe.settings = valid_for(op, recipe.settings);
  if (!takes_pools()) recipe.pool.reset();
  if (!recipe.pool) recipe.settings.write_every.reset();
  recipe.states = recipe.states || recipe.pool;

  auto& [B, T, H, HV, K, V] = recipe.sizes;
  if (!op.groups_heads()) H = HV = std::max(H, std::min<std::int64_t>(HV, 2));
  const bool holds_no_state = backend.is_parallel() && !recipe.states;
  K = wrapped(K, holds_no_state ? op.kernels.max_K : op.kernels.max_chunked_K);
  // Two blocks of columns show how these join them. More would only lengthen the double's run.
  const bool joins_blocks = op.find(Meaning::reader) || op.has_channel_gate();
  V = wrapped(V, is_costly() && joins_blocks ? 64 : op.kernels.max_V);
  return recipe;
}

Case Subject::make(const Recipe& recipe) const { return generate(op, fit(recipe)); }

Case Subject::run(Case c, const How& how) const {
  c = with_blank_sums(std::move(c));
  c.origin += concat("\n  on ", backend.name, ", layout=", name_of(how.layout));
  const std::vector<Pass> passes = passes_of(c);
  const Placement placement{how.layout, how.state_in_place, how.broadcast};
  if (backend.reference) {
    Staged staged(std::move(c), Device::cpu, placement);
    for (const Pass pass : passes) op.run_reference(staged.call(), pass, *backend.reference);
    return staged.collect();
  }

  CudaCall call(std::move(c), cuda_options(how), placement);
  for (const Pass pass : passes) call.launch(pass);
  return call.collect();
}

cuda::Plan Subject::plan(Recipe recipe, const How& how) const {
  recipe = fit(recipe);
  const gpu::Memory anywhere = gpu::allocate(1);  // Planning reads no contents.
  Call call{.views = {}, .settings = recipe.settings};
  for (const auto& [name, shape] : shapes_of(op, recipe)) {
    const DType dtype = dtype_of(*op.find(name), recipe);
    call.views[name] = dense_view(anywhere.get(), dtype, shape, Device::cuda);
  }
  return op.plan_cuda(call, cuda_options(how));
}

std::vector<Case> Subject::run_each_way(const Case& c, How how) const {
  std::vector runs{run(c, how)};
  how.split_sequences = false;
  if (runs.front().origin.find("prepared first") != std::string::npos) runs.push_back(run(c, how));
  return runs;
}

Claim Subject::gets_right(const Recipe& recipe, const How& how) const {
  Claim claim{};
  for (const Case& c : run_each_way(make(recipe), how)) {
    claim = is_right(c, precision());
    if (!claim) break;
  }
  return claim;
}

std::vector<Subject> subjects_in_every_type() {
  std::vector<Subject> all;
  for (const Operator& op : operators()) {
    for (const Backend& backend : platform().backends) {
      const bool exists = op.kernels.has_parallel_form || !backend.is_parallel();
      if (exists && is_selected({op, backend})) all.push_back({op, backend});
    }
  }
  return all;
}

std::vector<Subject> subjects_where(const std::function<bool(const Subject&)>& is_wanted) {
  std::vector<Subject> wanted;
  for (const Subject& subject : subjects_in_every_type()) {
    if (subject.backend.is_main && is_wanted(subject)) wanted.push_back(subject);
  }
  return wanted;
}

std::vector<Subject> subjects() {
  return subjects_where([](const Subject&) { return true; });
}

std::vector<Subject> subjects_with(std::string_view name) {
  return subjects_where(
      [&](const Subject& s) { return s.op.find(name) || s.op.has_setting(name); });
}

std::vector<Subject> subjects_with(Meaning meaning) {
  return subjects_where([&](const Subject& s) { return s.op.find(meaning) != nullptr; });
}

std::vector<Subject> grouping_subjects() {
  return subjects_where([](const Subject& s) { return s.op.groups_heads(); });
}

std::vector<Subject> stateful_subjects() {
  return subjects_where([](const Subject& s) { return s.carries_states(); });
}

std::vector<Subject> pooling_subjects() {
  return subjects_where([](const Subject& s) { return s.takes_pools(); });
}

std::vector<Subject> Turns::next(const std::vector<Subject>& all) {
  const int turn = turn_++;
  std::vector<Subject> chosen;
  for (const Subject& s : all) {
    const bool sits_out = (turn + parity_of(s)) % 2 == 1 && (!twins_only_ || has_twin(s.op));
    if (!sits_out || !platform().is_slow || selection().is_narrowed) chosen.push_back(s);
  }
  return chosen;
}

Recipe ordinary(std::int64_t K, std::int64_t V) {
  const Sizes small{.B = 1, .T = 75, .H = 1, .HV = 2, .K = K, .V = V};
  const Sizes large{.B = 2, .T = 267, .H = 2, .HV = 4, .K = K, .V = V};
  return {.sizes = platform().is_slow ? small : large, .states = true};
}

Recipe ordinary() { return ordinary(128, 128); }

Recipe one_head(std::int64_t T) { return {.sizes = {.T = T, .K = 128, .V = 128}, .states = true}; }

Recipe as_a_layer(Recipe recipe) {
  Settings& settings = recipe.settings;
  settings.use_qk_l2norm = settings.use_gate_in_kernel = settings.use_beta_sigmoid_in_kernel = true;
  return recipe;
}

Recipe packed(Recipe recipe, std::vector<std::int64_t> offsets, std::optional<std::int64_t> T) {
  recipe.sizes.B = 1;
  recipe.sizes.T = T.value_or(offsets.back());
  recipe.offsets = std::move(offsets);
  return recipe;
}

}  // namespace chunkwise::tests
