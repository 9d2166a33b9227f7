#include "plan/models.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/error.h"
#include "checkpoint/config_file.h"
#include "text/names.h"
#include "text/utf8.h"

namespace moat::plan {
namespace {

// Every fourth layer is MLA, and so is the last.
std::vector<AttentionKind> kimi_layers(int32_t count) {
  std::vector<AttentionKind> layers;
  for (int32_t number = 1; number <= count; ++number) {
    layers.push_back(number % 4 == 0 || number == count ? AttentionKind::kMla : AttentionKind::kKda);
  }
  return layers;
}

ModelShape kimi_k3() {
  ModelShape shape = kimi_shape(
      {.hidden = 7168,
       .vocab_size = 163840,
       .max_context = 1 << 20,
       .layers = kimi_layers(93),
       .layers_per_block = 12,
       .kda = {.heads = 96, .decay_bound = -5, .has_full_rank_gate = true},
       .mla = {.heads = 96, .query_rank = 1536, .has_gate = true},
       .dense_layers = 1,
       .dense_inner = 33792,
       .moe = {.experts = 896, .chosen = 16, .inner = 3072, .shared_inner = 6144, .latent = 3584, .is_mxfp4 = true}});
  // RadixArk/Kimi-K3-DSpark.
  DraftConfig draft{{.hidden = 7168,
                     .vocab_size = 163840,
                     .layers = 5,
                     .inner = 14336,
                     .heads = 64,
                     .kv_heads = 16,
                     .head_dim = 64,
                     .has_head_norms = true}};
  draft.block = 7;
  draft.tapped_layers = {7, 23, 51, 67, 83};
  draft.markov_rank = 256;
  draft.confidence_reads_markov = true;
  shape.draft = std::move(draft);
  return shape;
}

ModelShape kimi_linear() {
  return kimi_shape({.hidden = 2304,
                     .vocab_size = 163840,
                     .max_context = 1 << 20,
                     .layers = kimi_layers(27),
                     .kda = {.heads = 32},
                     .mla = {.heads = 32},
                     .dense_layers = 1,
                     .dense_inner = 9216,
                     .moe = {.experts = 256, .chosen = 8, .inner = 1024, .shared_inner = 1024}});
}

ModelShape from_fields(const std::string& fields) {
  return shape_from_config(JsonFields::parse("{" + fields + "}", "a built-in model"));
}

ModelShape deepseek_v4_pro() {
  std::vector<int> ratios = {128};
  for (int pair = 0; pair < 30; ++pair) ratios.insert(ratios.end(), {128, 4});
  return from_fields(fmt::format(R"("compress_ratios": [{}],)", fmt::join(ratios, ",")) + R"(
      "num_hidden_layers": 61, "hidden_size": 7168, "vocab_size": 129280, "max_position_embeddings": 1048576,
      "num_attention_heads": 128, "head_dim": 512, "qk_rope_head_dim": 64, "q_lora_rank": 1536, "o_lora_rank": 1024,
      "o_groups": 16, "sliding_window": 128, "index_n_heads": 64, "index_head_dim": 128, "index_topk": 1024,
      "n_routed_experts": 384, "num_experts_per_tok": 6, "n_shared_experts": 1, "moe_intermediate_size": 3072,
      "expert_dtype": "fp4", "quantization_config": {"quant_method": "fp8"})");
}

ModelShape glm_5_2() {
  return from_fields(R"(
      "num_hidden_layers": 78, "hidden_size": 6144, "vocab_size": 154880, "max_position_embeddings": 1048576,
      "num_attention_heads": 64, "q_lora_rank": 2048, "kv_lora_rank": 512, "qk_nope_head_dim": 192,
      "qk_rope_head_dim": 64, "v_head_dim": 256, "index_n_heads": 32, "index_head_dim": 128, "index_topk": 2048,
      "index_topk_freq": 4, "first_k_dense_replace": 3, "intermediate_size": 12288, "n_routed_experts": 256,
      "num_experts_per_tok": 8, "n_shared_experts": 1, "moe_intermediate_size": 2048)");
}

ModelShape llama(int layers, int hidden, int heads, int inner) {
  return from_fields(fmt::format(R"(
      "num_hidden_layers": {}, "hidden_size": {}, "num_attention_heads": {}, "intermediate_size": {},
      "num_key_value_heads": 8, "vocab_size": 128256, "max_position_embeddings": 131072)",
                                 layers, hidden, heads, inner));
}

struct KnownModel {
  std::string_view name;
  std::vector<std::string_view> marks;  // a name must mention them all
  ModelShape (*make)();
};

std::vector<KnownModel> known_models() {
  return {{"Kimi-K3", {"kimi-k3"}, kimi_k3},
          {"Kimi-Linear-48B-A3B", {"kimi-linear"}, kimi_linear},
          {"DeepSeek-V4-Pro", {"deepseek-v4-pro"}, deepseek_v4_pro},
          {"GLM-5.2", {"glm-5.2"}, glm_5_2},
          {"Llama-3.1-8B", {"llama-3", "8b"}, [] { return llama(32, 4096, 32, 14336); }},
          {"Llama-3.1-70B", {"llama-3", "70b"}, [] { return llama(80, 8192, 64, 28672); }},
          {"Llama-3.1-405B", {"llama-3", "405b"}, [] { return llama(126, 16384, 128, 53248); }}};
}

ModelShape read_model(const std::filesystem::path& path) {
  const bool is_folder = std::filesystem::is_directory(path);
  const JsonFields root = is_folder ? read_config_file(path) : JsonFields::read(path);
  const JsonFields text = root.has("text_config") ? root.object("text_config") : root;
  if (!text.has("linear_attn_config")) return shape_from_config(text);

  ModelShape shape = kimi_shape(parse_kimi_config(root));
  if (const ModelShape k3 = kimi_k3(); shape.layers == k3.layers && shape.head_values == k3.head_values) {
    shape.draft = k3.draft;
  }
  return shape;
}

}  // namespace

ModelShape known_model(const std::string& name) {
  std::string names;
  for (const KnownModel& known : known_models()) {
    names += fmt::format("{}, ", known.name);
    if (!std::ranges::all_of(known.marks, [&](std::string_view mark) { return mentions(name, mark); })) continue;
    ModelShape shape = known.make();
    shape.name = known.name;
    if (mentions(name, "fp8")) set_precision(shape, Precision::kFp8);
    if (mentions(name, "fp4") || mentions(name, "int4")) set_precision(shape, Precision::kFp4);
    return shape;
  }
  throw InputError("the model {} is not known; use {}or the path of a config.json", quoted_excerpt(name), names);
}

ModelShape find_model(const std::string& name_or_path) {
  std::error_code unreadable;
  if (!std::filesystem::exists(name_or_path, unreadable) && !name_or_path.ends_with(".json")) {
    return known_model(name_or_path);
  }
  ModelShape shape = read_model(name_or_path);
  shape.name = name_or_path;
  return shape;
}

void set_precision(ModelShape& shape, Precision precision) {
  const Precision before = shape.precision;
  const Precision experts_before = shape.experts.precision;
  // Four-bit releases of expert models leave all else alone, and no release widens experts that were made in 4 bits.
  if (precision != Precision::kFp4 || shape.experts.count == 0) shape.precision = precision;
  if (shape.experts.precision != Precision::kFp4) shape.experts.precision = precision;
  if (shape.precision == before && shape.experts.precision == experts_before) return;
  shape.name += precision == Precision::kFp4 ? "-FP4" : precision == Precision::kFp8 ? "-FP8" : "-BF16";
  shape.kimi.reset();
}

}  // namespace moat::plan
