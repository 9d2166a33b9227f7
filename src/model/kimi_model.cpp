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

// From this many rows on, each rank keeps the residual stream of only its share of them. That splits an all-reduce in
// two, which costs about as much as mixing 256 rows.
constexpr int32_t kMinSharedOutRows = 384;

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
  const int32_t rows = round_up(capacity.max_rows(), placement.shard.count);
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
  const auto experts = [&] {
    const std::string prefix = site.prefix + "experts";
    const ExpertShape shape = whole_expert_shape(config);
    if (site.capacity.expert_slots) return table_.tiered_experts(prefix, config.moe.experts, shape);
    if (placement_.is_rehearsal && moe_layer >= kRehearsedExpertCopies) {
      return table_.expert_groups()[moe_layer % kRehearsedExpertCopies];
    }
    return table_.experts(prefix, config.moe.experts, shape);
  };
  return std::make_unique<Moe>(config, experts(), choices_[moe_layer], site);
}

void KimiModel::finish_loading(Device& device) const {
  for (const Layer& layer : layers_) layer.attention->finish_loading(device);
}

bool KimiModel::shares_out(int32_t rows) const {
  const int64_t widest_bytes = int64_t{std::max(normed_.cols, taps_.cols)} * int64_t{sizeof(Bf16)};
  const int32_t ranks = placement_.shard.count;
  return ranks > 1 && rows >= kMinSharedOutRows && round_up(rows, ranks) * widest_bytes <= INT32_MAX;
}

void KimiModel::forward(const Pass& pass) const {
  const int32_t rows = pass.batch.row_count;
  const bool is_shared_out = shares_out(rows);
  const int32_t padded_rows = is_shared_out ? round_up(rows, placement_.shard.count) : rows;
  const auto kept = [&](Matrix<Bf16> all) {
    return is_shared_out ? pass.ranks.own_rows(all.top(padded_rows)) : all.top(rows);
  };
  const Matrix<Bf16> delta = kept(stream_);
  const auto bank = [&](int32_t first_block, int32_t count) {
    return stream_.row_range(padded_rows + first_block * delta.rows, count * delta.rows);
  };
  int32_t blocks = incoming_blocks_;
  bool starts_sum = placement_.is_first_stage();

  const auto read = [&](const Reader& reader) {
    pass.ops.residual({.delta = delta,
                       .sum = bank(blocks, 1),
                       .starts_sum = starts_sum,
                       .bank = bank(0, blocks).data,
                       .blocks = blocks,
                       .block_stride = delta.rows * stream_.stride,
                       .mix_norm = reader.mix_norm,
                       .mix_proj = reader.mix_proj,
                       .norm = reader.norm,
                       .epsilon = epsilon_,
                       .out = kept(normed_),
                       .tap = reader.tap ? kept(reader.tap) : reader.tap});
    if (is_shared_out) pass.ranks.gather_rows(normed_.top(padded_rows));
    starts_sum = false;
  };
  const auto run = [&](const Sublayer& sublayer) {
    sublayer.run(pass, normed_.top(rows), stream_.top(rows));
    is_shared_out ? pass.ranks.sum_own_rows(stream_.top(padded_rows)) : pass.ranks.all_reduce(delta);
  };
  const auto cross = [&](Crossing crossing, bool has_taps) {
    const int64_t piece_values = normed_.rows * normed_.stride;
    if (is_shared_out) {
      cross_own(pass, crossing, delta);
      cross_own(pass, crossing, bank(0, 1 + blocks));
      if (has_taps) cross_own(pass, crossing, kept(taps_));
      return;
    }
    cross_stages(pass, crossing, stream_.top((2 + blocks) * rows), piece_values);
    if (has_taps) cross_stages(pass, crossing, taps_.top(rows), piece_values);
  };

  if (striping_) striping_->begin(pass);
  placement_.is_first_stage() ? vocabulary_.embed(pass, stream_.top(rows)) : cross(Crossing::kReceive, receives_taps_);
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
  if (!placement_.samples()) return;
  read(head_reader_);
  if (is_shared_out && taps_.cols > 0) pass.ranks.gather_rows(taps_.top(padded_rows));
}

}  // namespace moat
