#pragma once

#include <optional>
#include <string>
#include <vector>

#include "checkpoint/draft_config.h"
#include "checkpoint/json_fields.h"

namespace moat::plan {

enum class Precision { kBf16, kFp8, kFp4 };

// With block scales.
double bytes_per_value(Precision precision);

// Layers that attend alike. Sizes are for one layer, with all of its heads.
struct AttentionLayers {
  int32_t count = 0;
  double prefill_products = 0;  // for each row and entry that it attends to
  double decode_products = 0;
  double entry_values = 0;
  int32_t kv_heads = 1;      // ranks beyond this many hold copies of the cache
  int32_t compression = 1;   // tokens in an entry
  int32_t most_entries = 0;  // that a row attends to; 0 for all
  bool is_always_fp8 = false;
  bool is_indexer = false;  // every rank repeats its work
};

// What memory and time depend on. Weights are counted in values, by how tensor parallelism splits them.
struct ModelShape {
  std::string name;
  std::string architecture;  // models of one architecture share their kernels, and so their fitted constants
  int32_t layers = 0;
  int32_t hidden = 0;
  int32_t heads = 0;
  int32_t max_context = 0;
  double kernels_per_layer = 0;

  Precision precision = Precision::kBf16;
  double attention_values = 0;
  double mlp_values = 0;  // dense and shared
  double replicated_values = 0;
  double latent_values = 0;  // replicated too, except by moat
  double head_values = 0;    // always bf16, and the embedding is as large

  struct Experts {
    Precision precision = Precision::kBf16;
    int32_t count = 0;
    int32_t chosen = 0;
    int32_t inner = 0;
    double values = 0;
  } experts;

  std::vector<AttentionLayers> attention;
  double state_bytes = 0;       // of a request, over all heads
  int32_t residual_blocks = 0;  // that a prefill chunk holds

  std::optional<KimiConfig> kimi;  // for a model that moat serves
  std::optional<DraftConfig> draft;
};

ModelShape kimi_shape(const KimiConfig& config);
// DeepSeek V3 and V4, GLM-5 and Llama-style models.
ModelShape shape_from_config(const JsonFields& config);

}  // namespace moat::plan
