#include "model/kimi_model.h"

#include "base/error.h"
#include "model/dense_mlp.h"
#include "model/kda_attention.h"
#include "model/mla_attention.h"
#include "model/moe.h"
#include "model/stage_crossing.h"

namespace moat {
namespace {

// Between two uses of one copy, a step reads over a gigabyte of other weights, so none is found in a cache.
constexpr int32_t kRehearsedExpertCopies = 8;

}  // namespace

KimiModel::KimiModel(const KimiConfig& config, const Placement& placement, const Capacity& capacity, Arenas& arenas,
                     std::span<const int32_t> tapped_layers)
    : placement_(placement),
      epsilon_(config.norm_epsilon),
      table_(placement.shard, arenas.weights),
      vocabulary_({.tensor_prefix = config.tensor_prefix,
                   .tokens = config.vocab_size,
                   .hidden = config.hidden,
                   .has_draft = !tapped_layers.empty()},
                  placement, table_) {
  Arena& workspace = arenas.workspace;
  const int32_t rows = capacity.max_rows();
  const int32_t hidden = config.hidden;
  const int32_t first_layer = placement.first_layer(config.layer_count());
  const int32_t end_layer = placement.end_layer(config.layer_count());
  const auto blocks_before = [&](int32_t layer) {
    return config.layers_per_block > 0 ? ceil_div(layer, config.layers_per_block) : 0;
  };
  incoming_blocks_ = blocks_before(first_layer);
  stream_ = workspace.matrix<Bf16>((2 + blocks_before(end_layer)) * rows, hidden);
  normed_ = workspace.matrix<Bf16>(rows, hidden);
  taps_ = workspace.matrix<Bf16>(rows, static_cast<int32_t>(tapped_layers.size()) * hidden);
  if (placement.stripe.count > 1) striping_ = std::make_unique<Striping>(placement.stripe, capacity, workspace);
  for (int32_t index = std::max(first_layer, config.dense_layers); index < end_layer; ++index) {
    choices_.push_back(workspace.matrix<int32_t>(rows, config.moe.chosen));
  }

  for (int32_t index = first_layer; index < end_layer; ++index) {
    layers_.push_back(make_layer(config, index, capacity, arenas));
  }
  workspace.end_overlays();
  if (placement.samples()) {
    head_reader_ =
        make_reader(config, config.tensor_prefix + "model.output_attn_res", config.tensor_prefix + "model.norm");
  }

  // A tap is taken where the next layer, or the head, reads the stream.
  for (int32_t tap = 0; tap < std::ssize(tapped_layers); ++tap) {
    const int32_t reader = tapped_layers[tap] + 1;
    const Matrix<Bf16> columns = taps_.column_range(tap * hidden, hidden);
    receives_taps_ |= reader < first_layer;
    sends_taps_ |= reader < end_layer;
    if (reader >= first_layer && reader < end_layer) layers_[reader - first_layer].attention_reader.tap = columns;
    if (reader == config.layer_count()) head_reader_.tap = columns;
  }
}

KimiModel::Layer KimiModel::make_layer(const KimiConfig& config, int32_t index, const Capacity& capacity,
                                       Arenas& arenas) {
  const std::string prefix = fmt::format("{}model.layers.{}.", config.tensor_prefix, index);
  const auto site = [&](const char* name) { return SublayerSite{prefix + name, capacity, table_, arenas}; };
  const auto attention = [&]() -> std::unique_ptr<Sublayer> {
    if (config.layers[index] == AttentionKind::kKda) return std::make_unique<KdaAttention>(config, site("self_attn."));
    return std::make_unique<MlaAttention>(config, striping_.get(), site("self_attn."));
  };
  const auto feed_forward = [&] {
    return make_feed_forward(config, index, site(index < config.dense_layers ? "mlp." : "block_sparse_moe."));
  };
  return {make_reader(config, prefix + "self_attention_res", prefix + "input_layernorm"),
          arenas.workspace.overlay(attention),
          make_reader(config, prefix + "mlp_res", prefix + "post_attention_layernorm"),
          arenas.workspace.overlay(feed_forward), config.layers_per_block > 0 && index % config.layers_per_block == 0};
}

KimiModel::Reader KimiModel::make_reader(const KimiConfig& config, const std::string& mixer, const std::string& norm) {
  Reader reader{.norm = table_.vector(norm_spec(norm, config.hidden))};
  if (config.layers_per_block > 0) {
    reader.mix_norm = table_.vector(norm_spec(mixer + "_norm", config.hidden));
    reader.mix_proj = table_.vector(linear_spec(mixer + "_proj", 1, config.hidden, Split::kNone, 0.1F));
  }
  return reader;
}

std::unique_ptr<Sublayer> KimiModel::make_feed_forward(const KimiConfig& config, int32_t index,
                                                       const SublayerSite& site) {
  if (index < config.dense_layers) {
    return std::make_unique<DenseMlp>(config.hidden, config.dense_inner, Activation{config.gate_cap, config.up_cap},
                                      site);
  }
  const int32_t moe_layer = index - std::max(config.dense_layers, placement_.first_layer(config.layer_count()));
  ExpertGroup experts = placement_.is_rehearsal && moe_layer >= kRehearsedExpertCopies
                            ? table_.expert_groups()[moe_layer % kRehearsedExpertCopies]
                            : table_.experts(site.prefix + "experts", config.moe.experts, whole_expert_shape(config));
  return std::make_unique<Moe>(config, std::move(experts), choices_[moe_layer], site);
}

void KimiModel::finish_loading(Device& device) const {
  for (const Layer& layer : layers_) layer.attention->finish_loading(device);
}

void KimiModel::forward(const Pass& pass) const {
  const int32_t rows = pass.batch.row_count;
  const Matrix<Bf16> normed = normed_.top(rows);
  const Matrix<Bf16> delta = stream_.top(rows);
  int32_t blocks = incoming_blocks_;
  bool starts_sum = placement_.is_first_stage();

  const auto read = [&](const Reader& reader) {
    pass.ops.residual({.delta = delta,
                       .sum = stream_.row_range((1 + blocks) * rows, rows),
                       .starts_sum = starts_sum,
                       .bank = stream_.row(rows),
                       .blocks = blocks,
                       .block_stride = rows * stream_.stride,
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
  const auto cross = [&](Crossing crossing, bool has_taps) {
    const int64_t piece_values = normed_.rows * normed_.stride;
    cross_stages(pass, crossing, stream_.top((2 + blocks) * rows), piece_values);
    if (has_taps) cross_stages(pass, crossing, taps_.top(rows), piece_values);
  };

  if (striping_) striping_->begin(pass);
  placement_.is_first_stage() ? vocabulary_.embed(pass, delta) : cross(Crossing::kReceive, receives_taps_);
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
  if (!placement_.is_last_stage()) cross(Crossing::kSend, sends_taps_);
  if (placement_.samples()) read(head_reader_);
}

}  // namespace moat
