#include "model/decoder.h"

#include <fmt/format.h>

#include <utility>

#include "model/dense_mlp.h"

namespace moat {

Decoder::Decoder(const DecoderConfig& config, Visibility visibility, Extent extent, const SublayerSite& site)
    : epsilon_(config.norm_epsilon),
      has_first_layer_(extent.first_layer == 0),
      rope_frequencies_(config.rope.frequencies),
      rope_frequencies_on_device_(site.arenas.workspace.array<double>(config.head_dim / 2)),
      stream_(site.arenas.workspace.matrix<Bf16>(2 * extent.rows, config.hidden)),
      normed_(site.activations(config.hidden)) {
  Arena& workspace = site.arenas.workspace;
  const Rope rope{rope_frequencies_on_device_, config.rope.magnitude};
  for (int32_t index = extent.first_layer; index < extent.end_layer; ++index) {
    const std::string prefix = fmt::format("{}layers.{}.", site.prefix, index);
    const auto norm = [&](const char* name) { return site.table.vector(norm_spec(prefix + name, config.hidden)); };
    const auto part = [&](const char* name) {
      return SublayerSite{prefix + name, site.capacity, site.table, site.arenas};
    };
    const auto attention = [&] { return std::make_unique<GqaAttention>(config, rope, visibility, part("self_attn.")); };
    const auto mlp = [&] {
      return std::make_unique<DenseMlp>(config.hidden, config.inner, Activation{}, part("mlp."));
    };
    layers_.push_back({norm("input_layernorm"), workspace.overlay(attention), norm("post_attention_layernorm"),
                       workspace.overlay(mlp)});
  }
  workspace.end_overlays();
}

void Decoder::finish_loading(Device& device) const {
  device.upload(rope_frequencies_on_device_, std::as_bytes(std::span(rope_frequencies_)));
}

void Decoder::read_stream(const Pass& pass, bool starts_sum, const Bf16* norm, Matrix<Bf16> out) const {
  pass.ops.residual({.delta = stream_.top(out.rows),
                     .sum = stream_.row_range(out.rows, out.rows),
                     .starts_sum = starts_sum,
                     .norm = norm,
                     .epsilon = epsilon_,
                     .out = out});
}

void Decoder::run(const Pass& pass) const {
  const Matrix<Bf16> normed = normed_.top(pass.batch.row_count);
  const Matrix<Bf16> delta = stream_.top(pass.batch.row_count);
  bool starts_sum = has_first_layer_;
  const auto run_sublayer = [&](const Bf16* norm, const Sublayer& sublayer) {
    read_stream(pass, std::exchange(starts_sum, false), norm, normed);
    sublayer.run(pass, normed, delta);
    pass.ranks.all_reduce(delta);
  };
  for (const Layer& layer : layers_) {
    run_sublayer(layer.attention_norm, *layer.attention);
    run_sublayer(layer.mlp_norm, *layer.mlp);
  }
}

void Decoder::store_context(const Pass& pass, Matrix<const Bf16> context) const {
  for (const Layer& layer : layers_) layer.attention->store_context(pass, context);
}

}  // namespace moat
