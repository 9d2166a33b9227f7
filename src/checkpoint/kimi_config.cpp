#include "checkpoint/kimi_config.h"

#include <algorithm>

#include "base/error.h"
#include "checkpoint/config_file.h"

namespace moat {
namespace {

std::vector<AttentionKind> read_layers(const JsonFields& text, const JsonFields& linear) {
  const int32_t count = read_layer_count(text);
  const std::vector<int64_t> kda = linear.naturals("kda_layers");
  const std::vector<int64_t> mla = linear.naturals("full_attn_layers");
  std::vector<AttentionKind> layers;
  for (int32_t number = 1; number <= count; ++number) {
    const auto as_kda = std::ranges::count(kda, number);
    require(as_kda + std::ranges::count(mla, number) == 1,
            "{}: layer {} of {} must be in exactly one of kda_layers and full_attn_layers, which count from 1",
            text.source(), number, count);
    layers.push_back(as_kda == 1 ? AttentionKind::kKda : AttentionKind::kMla);
  }
  return layers;
}

KimiConfig::Kda read_kda(const JsonFields& linear) {
  expect_count(linear, "head_dim", 128);
  expect_count(linear, "short_conv_kernel_size", 4);
  if (linear.number("gate_lower_bound", -1) >= 0) linear.refuse("gate_lower_bound", "below 0");
  return {.heads = linear.count("num_heads"),
          .decay_bound = linear.number("gate_lower_bound", 0),
          .has_full_rank_gate = linear.flag("use_full_rank_gate", false)};
}

KimiConfig::Mla read_mla(const JsonFields& text) {
  if (!text.flag("mla_use_nope", false)) text.refuse("mla_use_nope", "true for moat to run it");
  expect_count(text, "kv_lora_rank", 512);
  expect_count(text, "qk_nope_head_dim", 128);
  expect_count(text, "qk_rope_head_dim", 64);
  expect_count(text, "v_head_dim", 128);
  return {.heads = text.count("num_attention_heads"),
          .query_rank = text.count("q_lora_rank", 0, 0),
          .has_gate = text.flag("mla_use_output_gate", false)};
}

bool is_mxfp4(const JsonFields& fields) {
  if (!fields.has("quantization_config")) return false;
  const JsonFields quantization = fields.object("quantization_config");
  if (quantization.text("format", "") != "mxfp4-pack-quantized") {
    quantization.refuse("format", "\"mxfp4-pack-quantized\", the only quantisation that moat reads");
  }
  return true;
}

KimiConfig::Moe read_moe(const JsonFields& root, const JsonFields& text) {
  expect_count(text, "num_expert_group", 1);
  expect_count(text, "moe_layer_freq", 1);
  expect_text(text, "moe_router_activation_func", "sigmoid");
  KimiConfig::Moe moe{.experts = text.count("num_experts"),
                      .chosen = text.count("num_experts_per_token"),
                      .inner = text.count("moe_intermediate_size"),
                      .latent = text.count("routed_expert_hidden_size", 0, 0),
                      .renormalizes = text.flag("moe_renormalize", true),
                      .scale = text.number("routed_scaling_factor", 1),
                      .is_mxfp4 = is_mxfp4(text) || is_mxfp4(root)};
  const int32_t shared_experts = text.count("num_shared_experts");
  if (shared_experts > 64) text.refuse("num_shared_experts", "at most 64");
  moe.shared_inner = moe.inner * shared_experts;
  if (moe.chosen > moe.experts) text.refuse("num_experts_per_token", "at most num_experts");
  if (moe.latent > 0 && !text.flag("latent_moe_use_norm", false)) {
    text.refuse("latent_moe_use_norm", "true for moat to run it");
  }
  return moe;
}

}  // namespace

int32_t KimiConfig::count_layers(AttentionKind kind) const {
  return static_cast<int32_t>(std::ranges::count(layers, kind));
}

bool is_kimi_architecture(const std::string& name) {
  return name == "KimiK3ForConditionalGeneration" || name == "KimiLinearForCausalLM" || name == "kimi_k3" ||
         name == "kimi_linear";
}

KimiConfig parse_kimi_config(const JsonFields& root) {
  const std::string name = architecture_of(root);
  require(is_kimi_architecture(name), "{}: the architecture {} is not Kimi K3 or Kimi Linear", root.source(), name);
  const bool is_nested = root.has("text_config");
  const JsonFields text = is_nested ? root.object("text_config") : root;
  const JsonFields linear = text.object("linear_attn_config");
  expect_flag(text, "tie_word_embeddings", false);

  KimiConfig config{
      .tensor_prefix = is_nested ? "language_model." : "",
      .hidden = text.count("hidden_size"),
      .vocab_size = text.count("vocab_size"),
      .max_context = text.count(text.has("model_max_length") ? "model_max_length" : "max_position_embeddings"),
      .norm_epsilon = positive_number(text, "rms_norm_eps"),
      .layers = read_layers(text, linear),
      .layers_per_block = text.count("attn_res_block_size", 0, 0),
      .kda = read_kda(linear),
      .mla = read_mla(text),
      .dense_inner = text.count("intermediate_size"),
      .moe = read_moe(root, text)};
  config.dense_layers = std::min(text.count("first_k_dense_replace", 0, 0), config.layer_count());

  if (text.text("hidden_act") == "situ") {
    config.gate_cap = positive_number(text, "activation_situ_beta");
    config.up_cap = positive_number(text, "activation_situ_linear_beta");
  } else if (text.text("hidden_act") != "silu") {
    text.refuse("hidden_act", R"("situ" or "silu" for moat to run it)");
  }
  return config;
}

KimiConfig read_kimi_config(const std::filesystem::path& folder) {
  const JsonFields root = read_config_file(folder);
  KimiConfig config = parse_kimi_config(root);
  const JsonFields text = root.has("text_config") ? root.object("text_config") : root;
  config.eos_tokens = read_eos_tokens(folder, {root, text}, config.vocab_size);
  return config;
}

}  // namespace moat
