#include "model/kimi_model.h"

#include "base/error.h"
#include "model/dense_mlp.h"
#include "model/kda_attention.h"
#include "model/mla_attention.h"
#include "model/moe.h"

namespace moat {
namespace {

// Between two uses of one copy, a step reads over a gigabyte of other weights, so none is found in a cache.
constexpr int32_t kRehearsedExpertCopies = 8;

std::unique_ptr<Sublayer> make_attention(const KimiConfig& config, AttentionKind kind, const SublayerSite& site) {
  if (kind == AttentionKind::kKda) return std::make_unique<KdaAttention>(config, site);
  return std::make_unique<MlaAttention>(config, site);
}

}  // namespace

KimiModel::KimiModel(const KimiConfig& config, const ModelOptions& options, const Capacity& capacity, Arenas& arenas)
    : epsilon_(config.norm_epsilon),
      table_(options.shard, arenas.weights),
      vocabulary_(config.tensor_prefix, config.vocab_size, config.hidden, options.is_rehearsal, table_) {
  Arena& workspace = arenas.workspace;
  const int32_t rows = capacity.max_rows();
  const int32_t hidden = config.hidden;
  const int32_t block = config.layers_per_block;
  const auto tap_count = static_cast<int32_t>(options.tapped_layers.size());
  bank_ = workspace.matrix<Bf16>((1 + (block > 0 ? ceil_div(config.layer_count(), block) : 0)) * rows, hidden);
  normed_ = workspace.matrix<Bf16>(rows, hidden);
  delta_ = workspace.matrix<Bf16>(rows, hidden);
  taps_ = workspace.matrix<Bf16>(rows, tap_count * hidden);
  choices_.resize(config.moe_layers());
  for (Matrix<int32_t>& choices : choices_) choices = workspace.matrix<int32_t>(rows, config.moe.chosen);

  const std::string root = config.tensor_prefix + "model.";
  for (int32_t index = 0; index < config.layer_count(); ++index) {
    const std::string prefix = fmt::format("{}layers.{}.", root, index);
    const auto site = [&](const char* name) { return SublayerSite{prefix + name, capacity, table_, arenas}; };
    const auto attention = [&] { return make_attention(config, config.layers[index], site("self_attn.")); };
    const auto feed_forward = [&]() -> std::unique_ptr<Sublayer> {
      if (index >= config.dense_layers) {
        return make_moe(config, index - config.dense_layers, options.is_rehearsal, site("block_sparse_moe."));
      }
      const Activation activation{config.gate_cap, config.up_cap};
      return std::make_unique<DenseMlp>(hidden, config.dense_inner, activation, site("mlp."));
    };
    layers_.push_back({make_reader(config, prefix + "self_attention_res", prefix + "input_layernorm"),
                       workspace.overlay(attention),
                       make_reader(config, prefix + "mlp_res", prefix + "post_attention_layernorm"),
                       workspace.overlay(feed_forward), block > 0 && index % block == 0});
  }
  workspace.end_overlays();
  head_reader_ = make_reader(config, root + "output_attn_res", root + "norm");

  for (int32_t tap = 0; tap < tap_count; ++tap) {
    const int32_t next_layer = options.tapped_layers[tap] + 1;
    Reader& reader = next_layer < config.layer_count() ? layers_[next_layer].attention_reader : head_reader_;
    reader.tap = taps_.column_range(tap * hidden, hidden);
  }
}

KimiModel::Reader KimiModel::make_reader(const KimiConfig& config, const std::string& mixer, const std::string& norm) {
  Reader reader{.norm = table_.vector(norm_spec(norm, config.hidden))};
  if (config.layers_per_block > 0) {
    reader.mix_norm = table_.vector(norm_spec(mixer + "_norm", config.hidden));
    reader.mix_proj = table_.vector(linear_spec(mixer + "_proj", 1, config.hidden, Split::kNone, 0.1F));
  }
  return reader;
}

std::unique_ptr<Sublayer> KimiModel::make_moe(const KimiConfig& config, int32_t moe_layer, bool is_rehearsal,
                                              const SublayerSite& site) {
  ExpertGroup experts = is_rehearsal && moe_layer >= kRehearsedExpertCopies
                            ? table_.expert_groups()[moe_layer % kRehearsedExpertCopies]
                            : table_.experts(site.prefix + "experts", config.moe.experts, whole_expert_shape(config));
  return std::make_unique<Moe>(config, std::move(experts), choices_[moe_layer], site);
}

void KimiModel::forward(const Pass& pass) const {
  const int32_t rows = pass.batch.row_count;
  const Matrix<Bf16> normed = normed_.top(rows);
  const Matrix<Bf16> delta = delta_.top(rows);
  int32_t blocks = 0;
  bool starts_sum = true;

  const auto read = [&](const Reader& reader) {
    pass.ops.residual({.delta = delta,
                       .sum = bank_.row_range(blocks * rows, rows),
                       .starts_sum = starts_sum,
                       .bank = bank_.data,
                       .blocks = blocks,
                       .block_stride = rows * bank_.stride,
                       .mix_norm = reader.mix_norm,
                       .mix_proj = reader.mix_proj,
                       .norm = reader.norm,
                       .epsilon = epsilon_,
                       .out = normed,
                       .tap = reader.tap ? reader.tap.top(rows) : reader.tap});
    starts_sum = false;
  };
  const auto run = [&](const Sublayer& sublayer) {
    sublayer.run(pass, normed, delta);
    pass.ranks.all_reduce(delta);
  };

  vocabulary_.embed(pass, delta);
  for (const Layer& layer : layers_) {
    read(layer.attention_reader);
    if (layer.opens_block) {
      ++blocks;
      starts_sum = true;
    }
    run(*layer.attention);
    read(layer.feed_forward_reader);
    run(*layer.feed_forward);
  }
  read(head_reader_);
}

}  // namespace moat
