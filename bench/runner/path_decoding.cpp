// One step of PaTH's decoding, with caches that are full but for their last row.
#include "bench/runner/loaded.hpp"
#include "harness/gpu/runtime.hpp"
#include "harness/judge/truth.hpp"

namespace chunkwise::bench {
namespace {

using namespace harness;

PathDecodeArgs args_of(const Call& call) {
  return {.q = call["q"],
          .k = call["k"],
          .v = call["v"],
          .w = call["w"],
          .beta = call["beta"],
          .lengths = call["lengths"],
          .k_cache = call["k_cache"],
          .v_cache = call["v_cache"],
          .o = call["o"]};
}

Tensors draw_step(const Workload& workload) {
  const auto [B, L, H, HQ, K, V] = workload.recipe.sizes;
  Recipe recipe = workload.recipe;
  recipe.sizes.T = 1;
  recipe.gated = false;
  Tensors step = without(Pass::backward, generate(*workload.op, recipe)).tensors;
  step["k_cache"] = Tensor(DType::float32, {B, L, H, K});
  step["v_cache"] = Tensor(recipe.dtype, {B, L, H, V});
  for (const char* name : {"k_cache", "v_cache"}) draw_normal(recipe, step, name, 1);
  step["lengths"] = Tensor(DType::int32, {B});
  for (std::int64_t b = 0; b < B; ++b) step["lengths"].set(b, static_cast<double>(L - 1));
  return step;
}

class PathDecoding : public Loaded {
 public:
  explicit PathDecoding(const Workload& workload)
      : sizes_(workload.recipe.sizes), step_(draw_step(workload)) {
    for (const auto& [name, tensor] : step_) {
      const std::span<const std::byte> bytes = tensor.bytes();
      void* const data = memory_.emplace_back(gpu::allocate(bytes.size())).get();
      gpu::copy(bytes.data(), data, bytes.size(), stream_.get());
      call_.views[name] = dense_view(data, tensor.dtype(), tensor.shape(), Device::cuda);
    }
    args_ = args_of(call_);
    const std::size_t scratch = cuda::decode_workspace(args_);
    resources_ = {.workspace = {memory_.emplace_back(gpu::allocate(scratch)).get(), scratch},
                  .stream = stream_.get()};
  }

  /// Each cached key is read, moved and written, and then meets each of its query heads.
  Cost cost(const Passes& /*passes*/) const override {
    const auto [B, L, H, HQ, K, V] = sizes_;
    const auto bytes = [&](const char* name) { return step_.at(name).bytes().size(); };
    return {.kernel = "the decode step in float32",
            .workspace = resources_.workspace.bytes,
            .tokens = static_cast<double>(B),
            .flops = static_cast<double>(B * L * (4 * H * K + 2 * HQ * (K + V))),
            .bytes = static_cast<double>(2 * bytes("k_cache") + bytes("v_cache"))};
  }

  /// The last batch item's output, of the first step: each later one moves the keys again.
  Finding check(const Passes& /*passes*/) override {
    Tensors last;
    Call on_cpu;
    const auto last_item = [&](Tensor& whole) {
      return Tensor(slice(whole.view(), 0, sizes_.B - 1, sizes_.B));
    };
    for (auto& [name, tensor] : step_) last[name] = last_item(tensor);
    last["o"] = last["o"].as(DType::float64);
    for (auto& [name, tensor] : last) on_cpu.views[name] = tensor.view();
    reference::decode(args_of(on_cpu));

    Tensor& o = step_["o"];
    cuda::decode(args_, resources_);
    gpu::copy(args_.o.data, o.bytes().data(), o.bytes().size(), stream_.get());
    const double error = distance(last_item(o), last["o"]) / norm(last["o"]);
    const double tolerance = least_tolerance(o.dtype());
    return {"o", error, tolerance, error <= tolerance ? Verdict::pass : Verdict::wrong};
  }

  std::vector<double> time(const Passes& /*passes*/, int calls) override {
    return gpu::time_each([&] { cuda::decode(args_, resources_); }, calls, stream_.get());
  }

 private:
  Sizes sizes_;
  Tensors step_;
  gpu::Stream stream_ = gpu::make_stream();
  std::vector<gpu::Memory> memory_;
  Call call_;
  PathDecodeArgs args_;
  cuda::Resources resources_;
};

}  // namespace

std::unique_ptr<Loaded> load_path_decoding(const Workload& workload) {
  return std::make_unique<PathDecoding>(workload);
}

}  // namespace chunkwise::bench
