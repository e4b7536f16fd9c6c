#include "tests/support/decoder.hpp"

#include <algorithm>
#include <utility>

#include "harness/cases/parts.hpp"
#include "harness/support/text.hpp"

namespace chunkwise::tests {
namespace {

/// PaTH's row, with the tensors that only decoding has. `lengths` has a row for each step.
const Operator& decoding_path() {
  static const Operator op = [] {
    using enum Axis;
    Operator path = operator_named("path");
    path.tensors.push_back({"v_cache",
                            Role::output,
                            {B, T, H, V},
                            TypeRule::working,
                            Meaning::value,
                            Presence::extra});
    path.tensors.push_back(
        {"lengths", Role::input, {T, B}, TypeRule::indices, Meaning::lengths, Presence::optional});
    return path;
  }();
  return op;
}

Case case_to_decode(const Subject& subject, Recipe recipe, const Prompts& prompts) {
  recipe.extras = true;
  Case c = without(Pass::backward, subject.make(recipe));
  const Sizes sizes = sizes_of(c);
  c.op = &decoding_path();
  c.tensors["v_cache"] = Tensor(c["v"].dtype(), c["v"].shape());
  Tensor& lengths = c.tensors["lengths"] = Tensor(recipe.offset_dtype, {sizes.T, sizes.B});
  for (std::int64_t i = 0; i < lengths.size(); ++i) {
    const std::int64_t step = i / sizes.B;
    lengths.set(i, static_cast<double>(prompts.of(i % sizes.B) + step));
  }
  c.origin += concat("\n  decoded on ", subject.backend.name, " after ", prompts.first, " + ",
                     prompts.stagger, " b tokens");
  return c;
}

/// The first tokens of batch item b, as a case of plain PaTH.
Case first_tokens(Case c, std::int64_t b, std::int64_t tokens) {
  c.op = &operator_named("path");
  return take_tokens(take_sequence(c, b), 0, tokens);
}

View first_rows(Tensor& tensor, std::int64_t b, std::int64_t tokens) {
  return slice(slice(tensor.view(), 0, b, b + 1), 1, 0, tokens);
}

}  // namespace

Decoder::Decoder(const Subject& subject, Recipe recipe, const Prompts& prompts, Layout layout)
    : Decoder(subject, case_to_decode(subject, std::move(recipe), prompts), prompts, layout) {}

Decoder::Decoder(const Subject& subject, const Case& whole, const Prompts& prompts, Layout layout)
    : subject_(subject),
      prompts_(prompts),
      sizes_(sizes_of(whole)),
      stream_(subject.backend.reference ? gpu::Stream{} : gpu::make_stream()),
      staged_(whole, subject.backend.reference ? Device::cpu : Device::cuda, {layout}, stream()) {
  prefill(whole);
  if (subject.backend.reference) return;
  resources_ = {.workspace = staged_.scratch("the workspace", cuda::decode_workspace(args(0))),
                .stream = stream()};
}

void Decoder::prefill(const Case& whole) {
  Case filled = whole;
  std::ranges::fill(filled["o"].bytes(), std::byte{0});
  for (std::int64_t b = 0; b < sizes_.B; ++b) {
    const std::int64_t tokens = prompts_.of(b);
    const Case prompt = subject_.run(first_tokens(whole, b, tokens));
    for (const TensorSpec& spec : results_of(prompt)) {
      copy(prompt[spec.name].view(), first_rows(filled[spec.name], b, tokens));
    }
    copy(prompt["v"].view(), first_rows(filled["v_cache"], b, tokens));
  }
  for (const TensorSpec& spec : results_of(filled)) staged_.overwrite(spec.name, filled[spec.name]);
}

PathDecodeArgs Decoder::args(std::int64_t i) {
  const Call& call = staged_.call();
  const auto token = [&](const char* name) {
    if (!call[name]) return View{};
    View view = slice(call[name], 1, prompts_.first + i, prompts_.first + i + 1);
    view.strides[0] += prompts_.stagger * view.strides[1];  // Each item is that much further on.
    return view;
  };
  const View lengths = slice(call["lengths"], 0, i, i + 1);
  return {.q = token("q"),
          .k = token("k"),
          .v = token("v"),
          .w = token("w"),
          .beta = token("beta"),
          .g = token("g"),
          .lengths = dense_view(lengths.data, lengths.dtype, {sizes_.B}, lengths.device),
          .scale = call.settings.scale,
          .k_cache = call["k_cache"],
          .v_cache = call["v_cache"],
          .g_cache = call["g_cache"],
          .o = token("o")};
}

void Decoder::launch(const PathDecodeArgs& args) const {
  if (subject_.backend.reference) {
    reference::decode(args, *subject_.backend.reference);
  } else {
    cuda::decode(args, resources_);
  }
}

void Decoder::misreport(std::int64_t b, std::int64_t length) {
  Tensor lengths = collect()["lengths"];
  for (std::int64_t i = b; i < lengths.size(); i += sizes_.B) {
    lengths.set(i, static_cast<double>(length));
  }
  staged_.overwrite("lengths", lengths);
}

Claim Decoder::has_decoded(std::int64_t b) const {
  Case c = collect();
  const std::int64_t tokens = prompts_.of(b) + steps();
  if (Tensor(first_rows(c["v_cache"], b, tokens)) != Tensor(first_rows(c["v"], b, tokens))) {
    return {false, concat(in_full(c), "  v_cache is not v in item ", b)};
  }
  for (const char* name : {"k_cache", "v_cache", "g_cache"}) {
    if (!c.has(name)) continue;
    const Tensor spare(slice(slice(c[name].view(), 0, b, b + 1), 1, tokens, sizes_.T));
    if (spare == Tensor(spare.dtype(), spare.shape())) continue;
    return {false, concat(in_full(c), "  a spare row of ", name, " was written in item ", b)};
  }
  return is_right(first_tokens(c, b, tokens), subject_.precision());
}

Claim Decoder::decodes_rightly() {
  for (std::int64_t i = 0; i < steps(); ++i) launch(args(i));
  Claim claim = has_decoded(0);
  for (std::int64_t b = 1; claim && b < sizes_.B; ++b) claim = has_decoded(b);
  return claim;
}

}  // namespace chunkwise::tests
