#include "harness/callback/properties.hpp"

#include <algorithm>
#include <set>

#include "harness/callback/memory.hpp"
#include "harness/cases/parts.hpp"
#include "harness/support/text.hpp"

namespace chunkwise::harness {
namespace {

using verify::Kernel;

/// The case with its inputs from token `now` on replaced by those from token 0 on.
Case with_another_future(const Case& c, std::int64_t now) {
  const std::int64_t T = sizes_of(c).T;
  Case other = c;
  for (const TensorSpec& spec : c.op->tensors) {
    if (spec.is_result() || !spec.has_tokens() || !c.has(spec.name)) continue;
    copy(slice(c[spec.name].view(), 1, 0, T - now), slice(other[spec.name].view(), 1, now, T));
  }
  return other;
}

/// A call for each piece: a prompt in two parts, and then two steps of decoding. The state is
/// handed forward from piece to piece, and its gradient backward.
Case in_pieces(const Kernel& kernel, Case whole) {
  if (!whole.has("h0")) return whole;
  const std::int64_t T = sizes_of(whole).T;
  std::set<std::int64_t> cuts{0, T / 2, std::max<std::int64_t>(T - 2, 0),
                              std::max<std::int64_t>(T - 1, 0), T};

  std::vector<Case> pieces;
  Tensor state = whole["h0"];
  for (auto begin = cuts.begin(), end = std::next(begin); end != cuts.end(); begin = end++) {
    Case& piece = pieces.emplace_back(take_tokens(whole, *begin, *end));
    piece["h0"] = state;
    const Case done = run(kernel, without(Pass::backward, piece));
    put_tokens(done, 0, *begin, whole);
    state = done["ht"];
  }
  whole["ht"] = state;
  if (!whole.has("dht")) return whole;

  Tensor gradient = whole["dht"];
  for (std::int64_t end = T; !pieces.empty(); pieces.pop_back()) {
    pieces.back()["dht"] = gradient;
    const Case done = run(kernel, pieces.back());
    end -= sizes_of(done).T;
    put_tokens(done, 0, end, whole);
    gradient = done["dh0"];
  }
  whole["dh0"] = gradient;
  return whole;
}

/// A call for each sequence.
Case separately(const Kernel& kernel, Case together) {
  const std::vector<std::int64_t> offsets = offsets_of(together);
  for (std::int64_t n = 0; n + 1 < std::ssize(offsets); ++n) {
    const Case alone = run(kernel, take_sequence(together, n));
    put_tokens(alone, 0, offsets[n], together);
    for (const char* state : {"ht", "dh0"}) {
      if (alone.has(state)) copy(alone[state].view(), slice(together[state].view(), 0, n, n + 1));
    }
  }
  return together;
}

/// The early outputs of a call whose later tokens differ.
Case before_another_future(const Kernel& kernel, Case c) {
  const std::int64_t now = (sizes_of(c).T + 1) / 2;
  put_tokens(take_first_outputs(run(kernel, with_another_future(c, now)), now), 0, 0, c);
  return c;
}

/// The first of so many more calls to give other bits, or else the last.
Case again(const Kernel& kernel, const Case& first, int repeats) {
  Case later = run(kernel, first);
  while (--repeats > 0 && later.tensors == first.tensors) later = run(kernel, first);
  return later;
}

/// A call at the addresses of an earlier one that had other inputs and other offsets.
Case after_another_call(const Kernel& kernel, Case c) {
  const std::int64_t T = sizes_of(c).T;
  const std::int64_t N = sequence_count(c);
  Case earlier = with_another_future(c, (T + 1) / 2);
  for (std::int64_t n = 1; c.has("cu_seqlens") && n <= N; ++n) {
    const std::int64_t evenly = T * n / N;
    earlier["cu_seqlens"].set(n, static_cast<double>(evenly));
  }
  Memory memory(c);
  memory.run(kernel, earlier);
  return memory.run(kernel, std::move(c));
}

Case with_gaps(const Kernel& kernel, const Case& c) {
  return Memory(c, /*gaps=*/true).run(kernel, c);
}

}  // namespace

std::vector<Check> properties(const Operator& op, const SuiteOptions& kernel,
                              const verify::Options& options) {
  std::vector<Check> checks;
  for (const auto& [T, repeats] : {std::pair(9, 2), {150, 30}}) {
    Trial dense = ordinary_trial(op, kernel, T);
    dense.recipe.regime.gate = Gate::weak;
    const auto add = [&](std::string_view name, Trial trial, OtherWay way,
                         const char* breach) -> Check& {
      trial.name = concat(name, "_", T);
      return checks.emplace_back(Check{std::move(trial), std::move(way), breach});
    };
    if (options.deterministic) {
      const auto repeat = [n = repeats](const Kernel& k, const Case& c) { return again(k, c, n); };
      add("repeatable", dense, repeat, "the same call gave other bits the next time").same_bits =
          true;
    }
    if (!op.is_step()) {  // A step has no later tokens, and no packed sequences.
      add("causal", dense, before_another_future, "outputs depend on later tokens");
      if (dense.recipe.states) {
        add("cut_equals_whole", dense, in_pieces, "a sequence is wrong when it is run in pieces");
      }
      add("packed_equals_separate", packed(dense, {0, T / 2, T / 2 + 1, T}), separately,
          "packed sequences are wrong when each is run alone");
      add("reused_addresses", packed(dense, {0, 1, T}), after_another_call,
          "a call is wrong at the addresses of an earlier one");
    }
    if (options.strided) {
      add("strided_equals_dense", dense, with_gaps, "slices of wider buffers are misread");
    }
  }
  return checks;
}

}  // namespace chunkwise::harness
