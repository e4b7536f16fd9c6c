// From the gradients of the readers, the writers, x and the gate to those of an operator's own
// inputs. (C16), (C18) Each thread has one run of two channels.
#pragma once

#include "cuda/channels/chunked/operands.cuh"
#include "cuda/io/rows.cuh"

namespace chunkwise::kernels::channels::CW_RUNG {

template <class F, class T>
struct ChainRule {
  const GradientArguments& arguments;
  const ChunkAt& chunk;
  int key_tile;
  const TokenScales& scales;
  float Z_dot_v = 0;  ///< For token lane / 2 of the run, over this block's tiles of columns.

  /// For x = beta r v, or r w * v. The gradients of v and w overwrite them.
  CW_DEVICE void to_values(const SharedTile<T>& Z, float unit, SharedTile<T>& V, SharedTile<T>& W) {
    const auto z = [&](int t) { return unit * unpack<T>(own_word(Z, t)); };
    if (arguments.inputs.rule != Rule::gdn2) {
      Z_dot_v += sum_over_channels(make_run([&](int t) {
        const Pair gradient = z(t);
        const Pair v = unpack<T>(own_word(V, t));
        own_word(V, t) = packed<T>(at_token(scales.value, t) * gradient);
        return dot(gradient, v);
      }));
      return;
    }
#pragma unroll 4  // In full, it would crowd the instruction cache.
    for (int t = 0; t < kRun; ++t) {
      const Pair scaled = scales.value[token_of(t)] * z(t);
      const Pair v = unpack<T>(own_word(V, t));
      own_word(V, t) = packed<T>(scaled * unpack<T>(own_word(W, t)));
      own_word(W, t) = packed<T>(scaled * v);
    }
  }

  CW_DEVICE PackedRun to_queries(const Run& d_query) const {
    return rounded([&](int t) {
      const float scale = leaves_norm_out() ? arguments.inputs.scale : at_token(scales.query, t);
      return scale * d_query[t];
    });
  }

  /// For a = -beta r^2 k, or -r^2 b * k. Returns dk, and sets db or writes dbeta.
  CW_DEVICE PackedRun to_keys(const RunVectors<F, T>& run, Run da, const Run& d_writer,
                              PackedRun& db) const {
    const PackedRun& k = run.writers[0];
    if (run.has_erase_gate) {
      db = rounded([&](int t) { return at_token(scales.reader, t) * (da[t] * unpack<T>(k[t])); });
      unrolled<kRun>([&](int t) { da[t] = da[t] * unpack<T>(run.a_or_gate[t]); });
    } else {
      to_beta(sum_over_channels(make_run([&](int t) { return dot(da[t], unpack<T>(k[t])); })));
    }
    Run dk = make_run([&](int t) { return d_writer[t] + at_token(scales.reader, t) * da[t]; });
    if (leaves_norm_out()) {
      unrolled<kRun>(
          [&](int t) { dk[t] = fast_reciprocal(at_token(scales.inverse_norm, t)) * dk[t]; });
    }
    return rounded([&](int t) { return dk[t]; });
  }

  /// Replaces the raw gates by their gradient. Returns the run's shares in dA_log and ddt_bias, for
  /// one channel and then the other. Past the chunk's end dg has no meaning.
  CW_DEVICE Quad to_raw_gate(GateTile<T>& gates, GateTile<T>& dg,
                             const ChannelActivation& activation) const {
    Quad sums{};
    const auto through = [&](const GateActivation& known, int t, Pair z, float rate) {
      const auto pass = [&](float gradient, float own_z, float* two_sums) {
        const GateActivation::Slopes slopes = known.slopes(own_z, rate);
        two_sums[0] += gradient * slopes.A_log;
        two_sums[1] += gradient * slopes.z;
        return gradient * slopes.z;
      };
      const Pair gradient =
          token_of(t) < chunk.rows.count ? dg.get(/*is_float32=*/true, t) : Pair{};
      return Pair{pass(gradient.first, z.first, &sums.x[0]),
                  pass(gradient.second, z.second, &sums.x[2])};
    };
    activation.replace</*kAtOnce=*/2>(gates, arguments.inputs.keys.g.is_float32(),
                                      arguments.results.g.is_float32(), through);
    return sums;
  }

  /// Writes the chunk's part of those two gradients, from the shares of its runs.
  CW_DEVICE void to_parameters(const Quad (&shares)[kRuns][kWarp]) const {
    const Table<Pair>& parts = arguments.parameter_sums.parts;
    const int channel = kTile * key_tile + thread_index();
    if (thread_index() >= kTile || channel >= parts.size) return;
    Pair total{};
    for (const auto& of_run : shares) {
      total = total + reinterpret_cast<const Pair*>(of_run)[thread_index()];
    }
    parts.at(chunk.head, chunk.number)[channel] = total;
  }

  CW_DEVICE static PackedRun rounded(const auto& gradient) {
    return make_run([&](int t) { return packed<T>(gradient(t)); });
  }

 private:
  /// Whether a gradient of q or k must be that of the normalized vector: see gather().
  CW_DEVICE bool leaves_norm_out() const {
    return F::kIsDelta && !kNeedsUnits<T> && arguments.inputs.normalize;
  }

  CW_DEVICE static float dot(Pair a, Pair b) { return a.first * b.first + a.second * b.second; }

  CW_DEVICE void to_beta(float da_dot_k) const {
    const Inputs& inputs = arguments.inputs;
    const int token = token_of(lane() / 2);
    if (lane() % 2 == 1 || token >= chunk.rows.count) return;
    const float r = scales.inverse_norm[token];
    const Row row{chunk.rows.batch, chunk.rows.first + token, chunk.head};
    const float slope =
        inputs.beta_activation.is_on() ? inputs.beta_activation.slope(row.get(inputs.beta)) : 1;
    Row{row.batch, row.token, row.head * inputs.key_tiles() + key_tile}.set(
        arguments.dbeta, 0, slope * r * (Z_dot_v - r * da_dot_k));
  }
};

}  // namespace chunkwise::kernels::channels::CW_RUNG
