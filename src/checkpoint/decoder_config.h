#pragma once

#include "checkpoint/rope_config.h"

namespace moat {

// Layers of grouped-query attention and a SiLU MLP, as Llama, Qwen3 and DSpark drafts have them.
struct DecoderConfig {
  int32_t hidden = 0;
  int32_t vocab_size = 0;
  int32_t layers = 0;
  int32_t inner = 0;
  int32_t heads = 0;
  int32_t kv_heads = 0;
  int32_t head_dim = 0;
  float norm_epsilon = 0;
  bool has_head_norms = false;  // on queries and keys
  RopeConfig rope;

  int32_t layer_count() const { return layers; }
};

// A draft's layers are Qwen3's.
enum class DecoderFamily { kLlama, kQwen3 };

// Refuses what the equations or the kernels do not cover.
DecoderConfig parse_decoder_config(const JsonFields& root, DecoderFamily family);

}  // namespace moat
