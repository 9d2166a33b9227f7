#include "checkpoint/decoder_config.h"

#include <algorithm>

#include "checkpoint/config_file.h"

namespace moat {
namespace {

constexpr int32_t kQwen3HeadDim = 128;
constexpr float kDefaultNormEpsilon = 1e-6F;

void refuse_other_equations(const JsonFields& root, DecoderFamily family) {
  expect_absent(root, "quantization_config");
  expect_text(root, "hidden_act", "silu");
  expect_flag(root, "attention_bias", false);
  expect_flag(root, "mlp_bias", false);
  expect_flag(root, "use_sliding_window", false);
  // Qwen3's configs may give a window that is switched off.
  if (family == DecoderFamily::kLlama) expect_absent(root, "sliding_window");
  const auto is_full = [](const std::string& type) { return type == "full_attention"; };
  if (root.has("layer_types") && !std::ranges::all_of(root.texts("layer_types"), is_full)) {
    root.refuse("layer_types", R"(all "full_attention" for moat to run it)");
  }
}

}  // namespace

DecoderConfig parse_decoder_config(const JsonFields& root, DecoderFamily family) {
  refuse_other_equations(root, family);
  const bool is_qwen3 = family == DecoderFamily::kQwen3;
  const int32_t hidden = root.count("hidden_size");
  const int32_t heads = root.count("num_attention_heads");
  DecoderConfig config{.hidden = hidden,
                       .vocab_size = root.count("vocab_size"),
                       .layers = read_layer_count(root),
                       .inner = root.count("intermediate_size"),
                       .heads = heads,
                       .kv_heads = root.count("num_key_value_heads", heads),
                       .head_dim = root.count("head_dim", is_qwen3 ? kQwen3HeadDim : hidden / heads),
                       .norm_epsilon = positive_number(root, "rms_norm_eps", kDefaultNormEpsilon),
                       .has_head_norms = is_qwen3};
  if (config.head_dim != 64 && config.head_dim != 128) {
    if (root.has("head_dim")) root.refuse("head_dim", "64 or 128 for moat to run it");
    root.refuse("hidden_size", "64 or 128 times num_attention_heads, since those are the head sizes that moat runs");
  }
  if (heads % config.kv_heads != 0) root.refuse("num_key_value_heads", "a divisor of num_attention_heads");
  config.rope = read_rope(root, config.head_dim);
  return config;
}

}  // namespace moat
