#include "checkpoint/draft_config.h"

#include <algorithm>

#include "base/error.h"
#include "checkpoint/config_file.h"

namespace moat {
namespace {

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

  const JsonFields nested = root.object("dflash_config");
  DraftConfig config{parse_decoder_config(root, DecoderFamily::kQwen3)};
  config.mask_token = nested.count("mask_token_id", {}, 0);
  if (config.layers > target.layer_count()) root.refuse("num_hidden_layers", "at most the target's");
  if (config.mask_token >= target.vocab_size) nested.refuse("mask_token_id", "within the target's vocabulary");

  for (const int64_t layer : nested.naturals("target_layer_ids")) {
    if (layer >= target.layer_count() || std::ranges::count(config.tapped_layers, layer) > 0) {
      nested.refuse("target_layer_ids", fmt::format("distinct layers below the target's {}", target.layer_count()));
    }
    config.tapped_layers.push_back(static_cast<int32_t>(layer));
  }
  if (config.tapped_layers.empty()) nested.refuse("target_layer_ids", "at least one layer");
  read_heads(root, nested, config);
  return config;
}

}  // namespace moat
