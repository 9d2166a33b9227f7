#include "checkpoint/draft_config.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "base/error.h"
#include "checkpoint/config_file.h"

namespace moat {
namespace {

// YaRN slows the pairs that turn less than once over the original context, keeps those that turn often, and blends
// the ones between.
void apply_yarn(const JsonFields& rope, double theta, DraftConfig& config) {
  const double factor = positive_number(rope, "factor");
  const double original_tokens = rope.count("original_max_position_embeddings");
  const auto pair_that_turns = [&](double turns) {
    return config.head_dim * std::log(original_tokens / (2 * std::numbers::pi * turns)) / (2 * std::log(theta));
  };
  const double first = std::max(std::floor(pair_that_turns(rope.number("beta_fast", 32))), 0.0);
  const double last = std::min(std::ceil(pair_that_turns(rope.number("beta_slow", 1))), config.head_dim - 1.0);
  for (int pair = 0; pair < config.head_dim / 2; ++pair) {
    const double slowed = std::clamp((pair - first) / std::max(last - first, 1e-3), 0.0, 1.0);
    config.rope_frequencies[pair] *= 1 - slowed + slowed / factor;
  }
  config.rope_magnitude = rope.number("attention_factor", static_cast<float>(1 + 0.1 * std::log(factor)));
}

void read_rope(const JsonFields& rope, DraftConfig& config) {
  const double theta = positive_number(rope, "rope_theta");
  for (int pair = 0; pair < config.head_dim / 2; ++pair) {
    config.rope_frequencies.push_back(std::pow(theta, -2.0 * pair / config.head_dim));
  }
  const std::string type = rope.text("rope_type", "default");
  if (type == "yarn") {
    apply_yarn(rope, theta, config);
  } else if (type != "default") {
    rope.refuse("rope_type", R"("default" or "yarn" for moat to run it)");
  }
}

// Newer configs nest the heads' fields in dflash_config.
void read_heads(const JsonFields& root, const JsonFields& nested, DraftConfig& config) {
  const auto holder = [&](const std::string& key) -> const JsonFields& { return nested.has(key) ? nested : root; };
  expect_text(holder("markov_head_type"), "markov_head_type", "vanilla");
  expect_flag(holder("enable_confidence_head"), "enable_confidence_head", true);
  config.block = holder("block_size").count("block_size");
  config.markov_rank = holder("markov_rank").count("markov_rank");
  config.confidence_reads_markov = holder("confidence_head_with_markov").flag("confidence_head_with_markov", false);
}

void check_match(const JsonFields& root, const std::string& key, int32_t target_value) {
  if (root.count(key, target_value) != target_value) {
    root.refuse(key, fmt::format("{} to match the target; this draft was made for another model", target_value));
  }
}

}  // namespace

DraftConfig read_draft_config(const std::filesystem::path& folder, const KimiConfig& target) {
  const JsonFields root = read_config_file(folder);
  require(architecture_of(root) == "DSparkDraftModel",
          "{}: the draft's architecture is {}, but moat reads only DSparkDraftModel, as in RadixArk/Kimi-K3-DSpark",
          root.source(), architecture_of(root));
  check_match(root, "hidden_size", target.hidden);
  check_match(root, "vocab_size", target.vocab_size);
  check_match(root, "num_target_layers", target.layer_count());
  expect_text(root, "hidden_act", "silu");
  expect_flag(root, "attention_bias", false);
  expect_flag(root, "use_sliding_window", false);

  const JsonFields nested = root.object("dflash_config");
  DraftConfig config{.hidden = target.hidden,
                     .vocab_size = target.vocab_size,
                     .layers = root.count("num_hidden_layers"),
                     .inner = root.count("intermediate_size"),
                     .heads = root.count("num_attention_heads"),
                     .kv_heads = root.count("num_key_value_heads"),
                     .head_dim = root.count("head_dim"),
                     .norm_epsilon = positive_number(root, "rms_norm_eps"),
                     .mask_token = nested.count("mask_token_id", {}, 0)};
  if (config.layers > target.layer_count()) root.refuse("num_hidden_layers", "at most the target's");
  if (config.head_dim != 64 && config.head_dim != 128) root.refuse("head_dim", "64 or 128 for moat to run it");
  if (config.heads % config.kv_heads != 0) root.refuse("num_key_value_heads", "a divisor of num_attention_heads");
  if (config.mask_token >= target.vocab_size) nested.refuse("mask_token_id", "within the target's vocabulary");

  for (const int64_t layer : nested.naturals("target_layer_ids")) {
    if (layer >= target.layer_count() || std::ranges::count(config.tapped_layers, layer) > 0) {
      nested.refuse("target_layer_ids", fmt::format("distinct layers below the target's {}", target.layer_count()));
    }
    config.tapped_layers.push_back(static_cast<int32_t>(layer));
  }
  if (config.tapped_layers.empty()) nested.refuse("target_layer_ids", "at least one layer");
  read_heads(root, nested, config);
  read_rope(root.object("rope_parameters"), config);
  return config;
}

}  // namespace moat
