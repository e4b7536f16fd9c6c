#include "cuda/runtime/dispatch.hpp"

#include <algorithm>
#include <stdexcept>
#include <string>

#include "core/checks.hpp"

namespace chunkwise::kernels {
namespace {

using cuda::Form;
using cuda::Rung;

constexpr int kAmpere = 80;
constexpr int kHopper = 90;

std::string name_of(const tile::Gpu& gpu) { return "sm_" + std::to_string(gpu.capability); }

/// Whether token by token is the fastest. Without a pool that is only so at one token, since there
/// may be a backward pass. Packed sequences may be of any length, so with more than a few dozen
/// tokens the decode kernel gets only its share: see prompts_then_steps().
bool is_decoding(const Workload& workload) {
  constexpr std::int64_t kFewDozen = 32;
  constexpr std::int64_t kHandful = 8;  // Without a decode kernel.
  // The GPU moves a slot of this size in the time that a block needs for a token. So even if one
  // sequence has all of N tokens, it takes no longer than N sequences of one.
  constexpr std::int64_t kLargeSlot = 512 * 1024;
  const std::int64_t N = workload.packed_sequences;
  if (!workload.has_step) return workload.T <= kHandful;
  if (workload.slot_bytes >= kLargeSlot && workload.T <= N) return true;
  const std::int64_t each = workload.slot_bytes > 0 ? kStepTokens : 1;
  return workload.T <= std::clamp(each * N, each, kFewDozen);
}

/// A checkpoint level other than 1 means that a backward pass follows. Even for one token that pass
/// is faster on the tensor cores, unless the states are small and take them several waves.
bool trains_faster_in_chunks(const cuda::Options& options, const Workload& workload,
                             const tile::Gpu& gpu) {
  if (options.checkpoint_level == 1 || workload.slot_bytes > 0 || !workload.has_step) return false;
  return workload.state_entries > tile::kTile * tile::kTile || workload.states <= gpu.sms;
}

void check_options(const cuda::Options& options) {
  const auto number = [](auto value) { return std::to_string(static_cast<int>(value)); };
  if (options.checkpoint_level < cuda::kAutomaticLevel || options.checkpoint_level > 1) {
    core::refuse("checkpoint_level", "0, 1 or -1 for automatic", number(options.checkpoint_level));
  }
  if (options.rung > Rung::portable) {
    core::refuse("rung", "automatic, recurrent, portable or hopper", number(options.rung));
  }
  if (options.form > Form::parallel) {
    core::refuse("form", "automatic, recurrent, chunked or parallel", number(options.form));
  }
}

void check_gpu(const tile::Gpu& gpu) {
  if (gpu.capability < kAmpere) {
    throw std::runtime_error("the kernels need an sm_80 GPU or later, and this is " + name_of(gpu));
  }
  if (!gpu.has_portable_code) {
    throw std::runtime_error(
        "this build of chunkwise has no kernels for an " + name_of(gpu) +
        " GPU: configure it with -DCHUNKWISE_GPUS=" + std::to_string(gpu.capability));
  }
}

Form choose_form(const cuda::Options& options, const Workload& workload, const tile::Gpu& gpu) {
  const Form on_tensor_cores = workload.not_chunked ? Form::parallel : Form::chunked;
  if (options.rung != Rung::automatic) {
    return options.rung == Rung::recurrent ? Form::recurrent : on_tensor_cores;
  }
  const bool can_run =
      workload.dtype != DType::float32 && !(workload.not_chunked && workload.not_parallel);
  // With splitting off, the size of the batch must not choose how a sequence is rounded.
  const bool decoding = options.split_sequences && is_decoding(workload) && !workload.not_chunked &&
                        !trains_faster_in_chunks(options, workload, gpu);
  return can_run && !decoding && !workload.writes_every_token ? on_tensor_cores : Form::recurrent;
}

Rung choose_rung(Form form, const tile::Gpu& gpu) {
  if (form == Form::recurrent) return Rung::recurrent;
  return gpu.has_hopper_code ? Rung::hopper : Rung::portable;
}

void check_tensor_cores_can_run(const cuda::Options& options, const Workload& workload,
                                const tile::Gpu& gpu) {
  const Form form = options.form;
  if (workload.dtype == DType::float32) {
    core::refuse("q", "bfloat16 or float16 for the " + std::string(name_of(options.rung)) + " rung",
                 name_of(workload.dtype));
  }
  if (workload.writes_every_token) {
    core::refuse("write_every",
                 "a multiple of 64 for the " + std::string(name_of(options.rung)) + " rung", "1");
  }
  if (options.rung == Rung::hopper && !gpu.has_hopper_code) {
    core::refuse("rung",
                 gpu.capability == kHopper ? "one of this build, which lacks 90 in CHUNKWISE_GPUS"
                                           : "one that an " + name_of(gpu) + " GPU can run",
                 "hopper");
  }
  if (const char* why = form == Form::chunked ? workload.not_chunked : workload.not_parallel) {
    core::refuse("form", "one that can run the call", std::string(name_of(form)) + ", " + why);
  }
  check_tokens(workload.B, workload.T);
}

void check_buffer(std::string_view name, const cuda::Buffer& buffer, std::size_t needed) {
  if (needed == 0) return;
  if (buffer.bytes < needed || !buffer.data) {
    core::refuse(name, "at least " + std::to_string(needed) + " bytes, as plan() says",
                 buffer.data ? std::to_string(buffer.bytes) : "a null pointer");
  }
  const auto excess = reinterpret_cast<std::uintptr_t>(buffer.data) % Arena::kAlignment;
  if (excess != 0) {
    core::refuse(name, "a pointer aligned to 256 bytes",
                 "one " + std::to_string(excess) + " bytes past a boundary");
  }
}

}  // namespace

cuda::Options resolve(cuda::Options options, const Workload& workload, const tile::Gpu& gpu) {
  check_options(options);
  check_gpu(gpu);
  if (options.form == Form::automatic) options.form = choose_form(options, workload, gpu);
  if (options.rung == Rung::automatic) options.rung = choose_rung(options.form, gpu);
  if ((options.rung == Rung::recurrent) != (options.form == Form::recurrent)) {
    core::refuse("form", "one of the " + std::string(name_of(options.rung)) + " rung",
                 name_of(options.form));
  }
  if (options.rung != Rung::recurrent) check_tensor_cores_can_run(options, workload, gpu);
  return options;
}

void execute(const Prepare& pass, const cuda::Resources& resources) {
  Arenas lent{Arena(resources.workspace.data), Arena(resources.saved.data)};
  const Launches launches = pass(lent);
  check_buffer("workspace", resources.workspace, lent.workspace.used());
  check_buffer("saved", resources.saved, lent.saved.used());
  launches(resources.stream);
}

void check_tokens(std::int64_t B, std::int64_t T) {
  for (const std::int64_t extent : {B, T}) {
    if (extent <= INT32_MAX - tile::kTile) continue;
    core::refuse("q", "B and T below 2^31 - 64 for a chunked kernel", std::to_string(extent));
  }
}

void check_blocks(std::int64_t blocks) {
  if (blocks <= tile::kMaxBlocks) return;
  core::refuse("v", "sequences and heads that fit one launch of 2^31 - 1 blocks",
               "enough for " + std::to_string(blocks));
}

}  // namespace chunkwise::kernels
