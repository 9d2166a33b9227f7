#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "base/types.h"

namespace moat {

enum class AttentionKind { kKda, kMla };

// Kimi K3 or Kimi Linear. A size of 0 means that the model lacks that part.
struct KimiConfig {
  std::string tensor_prefix;
  int32_t hidden = 0;
  int32_t vocab_size = 0;
  int32_t max_context = 0;
  std::vector<TokenId> eos_tokens;
  float norm_epsilon = 0;
  std::vector<AttentionKind> layers;
  int32_t layers_per_block = 0;  // of attention residuals
  float gate_cap = 0;            // SiTU's two; 0 for SiLU
  float up_cap = 0;

  struct Kda {
    int32_t heads = 0;
    float decay_bound = 0;
    bool has_full_rank_gate = false;
  } kda;

  struct Mla {
    int32_t heads = 0;
    int32_t query_rank = 0;
    bool has_gate = false;
  } mla;

  int32_t dense_layers = 0;
  int32_t dense_inner = 0;

  struct Moe {
    int32_t experts = 0;
    int32_t chosen = 0;
    int32_t inner = 0;
    int32_t shared_inner = 0;
    int32_t latent = 0;
    bool renormalizes = false;
    float scale = 1;
    bool is_mxfp4 = false;
  } moe;

  int32_t layer_count() const { return static_cast<int32_t>(layers.size()); }
  int32_t moe_layers() const { return layer_count() - dense_layers; }
  int32_t count_layers(AttentionKind kind) const;
};

// Reads FOLDER/config.json, and refuses what the equations or the kernels do not cover.
KimiConfig read_kimi_config(const std::filesystem::path& folder);

}  // namespace moat
