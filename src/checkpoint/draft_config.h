#pragma once

#include "checkpoint/decoder_config.h"
#include "checkpoint/kimi_config.h"

namespace moat {

// A DSpark draft, in the format of RadixArk/Kimi-K3-DSpark.
struct DraftConfig : DecoderConfig {
  int32_t block = 0;  // rows in a pass, and so proposals
  TokenId mask_token = 0;
  std::vector<int32_t> tapped_layers;  // of the target, counting from 0
  int32_t markov_rank = 0;
  bool confidence_reads_markov = false;
};

// Reads FOLDER/config.json, and refuses a draft that was not made for `target`.
DraftConfig read_draft_config(const std::filesystem::path& folder, const KimiConfig& target);

}  // namespace moat
