#pragma once

#include "checkpoint/kimi_config.h"

namespace moat {

// A DSpark draft, in the format of RadixArk/Kimi-K3-DSpark.
struct DraftConfig {
  int32_t hidden = 0;
  int32_t vocab_size = 0;
  int32_t layers = 0;
  int32_t inner = 0;
  int32_t heads = 0;
  int32_t kv_heads = 0;
  int32_t head_dim = 0;
  float norm_epsilon = 0;
  int32_t block = 0;  // rows in a pass, and so proposals
  TokenId mask_token = 0;
  std::vector<int32_t> tapped_layers;  // of the target, counting from 0
  int32_t markov_rank = 0;
  bool confidence_reads_markov = false;
  std::vector<double> rope_frequencies;  // radians a token, for each pair
  float rope_magnitude = 1;
};

// Reads FOLDER/config.json, and refuses a draft that was not made for `target`.
DraftConfig read_draft_config(const std::filesystem::path& folder, const KimiConfig& target);

}  // namespace moat
