#pragma once

#include <variant>

#include "checkpoint/decoder_config.h"
#include "checkpoint/kimi_config.h"

namespace moat {

// Llama or Qwen3.
struct DenseConfig : DecoderConfig {
  int32_t max_context = 0;
  std::vector<TokenId> eos_tokens;
  bool ties_embedding = false;  // the output head is the embedding
};

// A model of any family that moat serves.
class ModelConfig {
 public:
  ModelConfig() = default;
  ModelConfig(KimiConfig config) : config_(std::move(config)) {}
  ModelConfig(DenseConfig config) : config_(std::move(config)) {}

  // What differs by family is an overload for each, so that a family which lacks one does not build.
  template <typename Visitor>
  auto visit(Visitor visitor) const {
    return std::visit(visitor, config_);
  }
  // Null for another family. Drafts, experts, recurrent state and MLA's options are Kimi's alone.
  const KimiConfig* kimi() const { return std::get_if<KimiConfig>(&config_); }

  int32_t hidden() const;
  int32_t vocab_size() const;
  int32_t max_context() const;
  int32_t layer_count() const;
  std::vector<TokenId> eos_tokens() const;

 private:
  std::variant<KimiConfig, DenseConfig> config_;
};

// Reads FOLDER/config.json, and refuses what the equations or the kernels do not cover.
ModelConfig read_model_config(const std::filesystem::path& folder);

}  // namespace moat
