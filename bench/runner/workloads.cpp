#include "bench/runner/workloads.hpp"

#include <algorithm>
#include <array>
#include <charconv>
#include <nlohmann/json.hpp>
#include <sstream>

#include "core/checks.hpp"
#include "harness/support/text.hpp"

namespace chunkwise::bench {
namespace {

using namespace harness;
using Numbers = std::vector<std::int64_t>;

/// The checkpoint levels of the forward pass alone, and of both passes: PyTorch's default.
constexpr int kInferenceLevel = 1;
constexpr int kTrainingLevel = -1;

const nlohmann::json& file() {
  static const nlohmann::json parsed = nlohmann::json::parse(
#include "workloads.json.inc"
  );
  return parsed;
}

const char* grouped_heads(const Operator& op) { return op.groups_queries() ? "HQ" : "HV"; }

/// Each item is a length, or a run of equal ones: {"count": 256, "length": 64}.
Numbers lengths_in(const nlohmann::json& items) {
  Numbers lengths;
  for (const nlohmann::json& item : items) {
    const std::size_t count = item.is_object() ? item.at("count").get<std::size_t>() : 1;
    const std::int64_t length = item.is_object() ? item.at("length") : item;
    lengths.insert(lengths.end(), count, length);
  }
  return lengths;
}

std::optional<Pooling> pool_in(const nlohmann::json& entry) {
  if (!entry.contains("pool")) return std::nullopt;
  const std::string type = entry.at("pool");
  const auto is_named = [&](DType dtype) { return chunkwise::name_of(dtype) == type; };
  const auto* const dtype = std::ranges::find_if(kFloatTypes, is_named);
  if (dtype == kFloatTypes.end()) core::refuse("pool", "a floating-point type", type);
  Pooling pool{.dtype = *dtype};
  if (entry.contains("write_every")) pool.write_every = entry.at("write_every").get<std::int64_t>();
  return pool;
}

Workload parse(const nlohmann::json& entry) {
  const auto size = [&](const char* key) { return entry.at(key).get<std::int64_t>(); };
  const Operator& op = operator_named(entry.at("op").get<std::string>());
  const std::int64_t grouped = entry.value(grouped_heads(op), size("H"));
  Recipe recipe{.sizes = {size("B"), size("T"), size("H"), grouped, size("K"), size("V")},
                .gated = entry.value("gate", false)};
  if (entry.contains("lengths")) recipe.offsets = offsets_for(lengths_in(entry.at("lengths")));
  if (entry.value("raw", false)) {
    recipe.settings.use_qk_l2norm = true;
    recipe.settings.use_gate_in_kernel = true;
    recipe.settings.use_beta_sigmoid_in_kernel = true;
    recipe.gate_dtype = recipe.dtype;
  }
  recipe.settings.state_v_first = entry.contains("pool") && !entry.value("k_first", false);
  return {.name = entry.at("name"),
          .op = &op,
          .recipe = recipe,
          .g_max = entry.value("g_max", 1.0),
          .pool = pool_in(entry)};
}

Workload renamed(Workload workload, std::string name) {
  workload.name = std::move(name);
  return workload;
}

/// Each operator's first workload, under the operator's name.
Workloads models() {
  Workloads found;
  for (const Workload& w : workloads()) {
    if (std::ranges::count(found, w.op, &Workload::op) > 0) continue;
    found.push_back(renamed(w, w.op->name));
  }
  return found;
}

/// The model, with as many batch items as keep its tokens to `tokens`.
Workload variant(Workload model, std::string name, std::int64_t T, std::int64_t tokens) {
  model.name = std::move(name);
  model.recipe.sizes.T = T;
  model.recipe.sizes.B = tokens / T;
  return model;
}

void add_sweeps(const Workload& model, const nlohmann::json& sweeps, Workloads& all) {
  const Operator& op = *model.op;
  const std::int64_t tokens = sweeps.at("tokens");
  for (const std::int64_t T : sweeps.at("lengths")) {
    all.push_back(variant(model, concat("length/", op.name, "/T", T), T, tokens));
  }
  for (const std::int64_t size : sweeps.at("sizes")) {
    if (size > op.kernels.max_K) continue;
    all.push_back(variant(model, concat("size/", op.name, "/K", size), sweeps.at("T"), tokens));
    all.back().recipe.sizes.K = all.back().recipe.sizes.V = size;
  }
  for (const std::int64_t B : sweeps.at("decode_batches")) {
    const std::int64_t T = op.has_state() ? 1 : sweeps.at("decode_cache").get<std::int64_t>();
    all.push_back(variant(model, concat("decode/", op.name, "/B", B), T, B * T));
    all.back().decodes = true;
    all.back().recipe.states = op.has_state();
  }
  for (const cuda::Rung rung : {cuda::Rung::recurrent, cuda::Rung::portable, cuda::Rung::hopper}) {
    all.push_back(renamed(model, concat("rung/", op.name, "/", cuda::name_of(rung))));
    all.back().options.rung = rung;
  }
}

void add_normalized(const nlohmann::json& names, Workloads& all) {
  for (const Workload& w : workloads()) {
    if (std::count(names.begin(), names.end(), w.name) == 0) continue;
    all.push_back(renamed(w, "normalized/" + w.name));
    all.back().recipe.settings.use_qk_l2norm = true;
  }
}

/// peers/workloads.py makes the same rows, with the same names.
void add_grid(const Workload& model, const nlohmann::json& grid, Workloads& all) {
  for (const nlohmann::json& line : grid.at("lines")) {
    const std::int64_t H = line.at("H");
    const std::int64_t V = line.at("size");
    const std::int64_t K = key_size(*model.op, V);
    for (const auto& [B, T] : line.at("B_T").get<std::vector<std::array<std::int64_t, 2>>>()) {
      all.push_back(
          renamed(model, concat("grid/", model.name, "/B", B, "-T", T, "-H", H, "-K", K, "-V", V)));
      all.back().recipe.sizes = {B, T, H, H, K, V};
    }
  }
}

/// The number after '=' in a field such as "B=2".
std::int64_t value_of(const std::string& field, const std::string& key) {
  constexpr std::int64_t kLargest = 1 << 30;
  const char* const end = field.data() + field.size();
  std::int64_t value = 0;
  const auto [stop, error] =
      std::from_chars(field.data() + std::min(key.size() + 1, field.size()), end, value);
  if (error != std::errc{} || stop != end || value < 1 || value > kLargest) {
    core::refuse("--shape", key + "= and a number from 1 to 2^30", printable(field));
  }
  return value;
}

}  // namespace

Case draw(const Operator& op, const Recipe& recipe, double g_max) {
  Case c = generate(op, recipe);
  if (g_max != 1) {
    Tensor& g = c[op.gate()->name];
    for (std::int64_t i = 0; i < g.size(); ++i) g.set(i, g_max * g[i]);
  }
  return c;
}

const char* name_of(const Passes& passes) {
  return passes == kForward ? "forward" : "forward_backward";
}

cuda::Options options_for(const Passes& passes, cuda::Options options) {
  options.checkpoint_level = passes == kForward ? kInferenceLevel : kTrainingLevel;
  return options;
}

std::int64_t key_size(const Operator& op, std::int64_t V) {
  return file().at("grid").at("fixed_K").value(op.name, V);
}

Workloads workloads() {
  Workloads all;
  for (const nlohmann::json& entry : file().at("workloads")) all.push_back(parse(entry));
  return all;
}

Workloads sweeps() {
  Workloads all;
  for (const Workload& model : models()) add_sweeps(model, file().at("sweeps"), all);
  add_normalized(file().at("normalized"), all);
  for (const Workload& model : models()) add_grid(model, file().at("grid"), all);
  return all;
}

Workloads serving() {
  const nlohmann::json& listed = file().at("serving");
  const auto with_shared = [&](const nlohmann::json& own) {
    nlohmann::json entry = listed.at("shared");
    entry.update(own);
    return entry;
  };
  Workloads all;
  for (const nlohmann::json& step : listed.at("steps")) {
    for (const std::int64_t B : listed.at("batches")) {
      nlohmann::json entry = with_shared(step);
      entry["name"] = concat(step.at("name").get<std::string>(), "/B", B);
      entry["B"] = B;
      all.push_back(parse(entry));
    }
  }
  for (const nlohmann::json& own : listed.at("others")) all.push_back(parse(with_shared(own)));
  return all;
}

Workloads crossovers() {
  Workloads all;
  for (const Workload& model : models()) {
    if (!model.op->kernels.has_parallel_form) continue;
    const std::int64_t tokens = model.recipe.sizes.B * model.recipe.sizes.T;
    for (const std::int64_t T : file().at("crossover_lengths")) {
      for (const cuda::Form form : {cuda::Form::chunked, cuda::Form::parallel}) {
        const std::string name =
            concat("crossover/", model.name, "/T", T, "/", cuda::name_of(form));
        all.push_back(variant(model, name, T, tokens));
        all.back().options.form = form;
      }
    }
  }
  return all;
}

Workloads cpu_forms() {
  using enum reference::Form;
  const std::int64_t T = file().at("cpu").at("T");
  Workloads all;
  for (const Workload& model : models()) {
    for (const auto& [form, name] :
         {std::pair(recurrent, "recurrent"), {chunked, "chunked"}, {parallel, "parallel"}}) {
      if (form == parallel && !model.op->kernels.has_parallel_form) continue;
      Workload& w = all.emplace_back(variant(model, concat("cpu/", model.name, "/", name), T, T));
      w.recipe.sizes.H = w.recipe.sizes.HV = file().at("cpu").at("H");
      w.recipe.dtype = DType::float32;
      w.on_cpu = form;
    }
  }
  return all;
}

Workload parse_shape(const std::string& text, bool on_cpu) {
  std::istringstream fields(text);
  std::string field;
  std::getline(fields, field, ',');
  const Operator& op = operator_named(field);
  if (op.is_step()) core::refuse("--shape", "an operator with two passes", op.name);
  const std::vector<std::string> needed{"B", "T", "H", "K", "V"};
  std::vector<std::string> known = needed;
  if (op.groups_heads()) known.emplace_back(grouped_heads(op));
  if (op.has_optional_gate()) known.emplace_back("gate");
  if (!on_cpu) known.emplace_back("portable");

  nlohmann::json entry{{"name", "shape/" + text}, {"op", op.name}};
  while (std::getline(fields, field, ',')) {
    const std::string key = field.substr(0, field.find('='));
    if (std::ranges::count(known, key) == 0 || entry.contains(key)) {
      core::refuse("--shape", concat(listed(known), " for ", op.name, ", once each"),
                   printable(field));
    }
    const bool is_flag = key == "gate" || key == "portable";
    if (is_flag && field != key) core::refuse("--shape", key + " with no value", printable(field));
    entry[key] = is_flag ? nlohmann::json(true) : nlohmann::json(value_of(field, key));
  }
  for (const std::string& key : needed) {
    if (!entry.contains(key)) core::refuse("--shape", "a value for " + key, printable(text));
  }

  Workload own = parse(entry);
  if (entry.contains("portable")) own.options.rung = cuda::Rung::portable;
  if (on_cpu) own.on_cpu = reference::Form::chunked;
  if (on_cpu) own.recipe.dtype = DType::float32;
  return own;
}

}  // namespace chunkwise::bench
