#include "checkpoint/model_config.h"

#include "base/error.h"
#include "checkpoint/config_file.h"

namespace moat {
namespace {

DenseConfig read_dense_config(const std::filesystem::path& folder, const JsonFields& root, DecoderFamily family) {
  expect_flag(root, "is_causal", true);
  return {parse_decoder_config(root, family), root.count("max_position_embeddings"),
          read_eos_tokens(folder, {root}, root.count("vocab_size")), root.flag("tie_word_embeddings", false)};
}

}  // namespace

int32_t ModelConfig::hidden() const {
  return visit([](const auto& config) { return config.hidden; });
}

int32_t ModelConfig::vocab_size() const {
  return visit([](const auto& config) { return config.vocab_size; });
}

int32_t ModelConfig::max_context() const {
  return visit([](const auto& config) { return config.max_context; });
}

int32_t ModelConfig::layer_count() const {
  return visit([](const auto& config) { return config.layer_count(); });
}

std::vector<TokenId> ModelConfig::eos_tokens() const {
  return visit([](const auto& config) { return config.eos_tokens; });
}

ModelConfig read_model_config(const std::filesystem::path& folder) {
  const JsonFields root = read_config_file(folder);
  const std::string name = architecture_of(root);
  if (name == "LlamaForCausalLM" || name == "llama") return read_dense_config(folder, root, DecoderFamily::kLlama);
  if (name == "Qwen3ForCausalLM" || name == "qwen3") return read_dense_config(folder, root, DecoderFamily::kQwen3);
  require(name != "DSparkDraftModel", "{} describes a draft; pass it with --speculative-draft-model-path instead",
          root.source());
  require(is_kimi_architecture(name),
          "{}: the architecture {} is not supported; moat serves KimiK3ForConditionalGeneration, "
          "KimiLinearForCausalLM, LlamaForCausalLM and Qwen3ForCausalLM",
          root.source(), name);
  return read_kimi_config(folder);
}

}  // namespace moat
