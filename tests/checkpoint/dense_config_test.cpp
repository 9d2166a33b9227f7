#include <gmock/gmock.h>

#include <nlohmann/json.hpp>

#include "checkpoint/model_config.h"
#include "support/models.h"

namespace moat {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

// `patch` is merged into a config of conformance/configs, and null removes a field.
ModelConfig read_patched(const std::string& name, const char* patch, const char* generation_config = nullptr) {
  nlohmann::json config = nlohmann::json::parse(test::read_file("conformance/configs/" + name + ".json"));
  config.merge_patch(nlohmann::json::parse(patch));
  const test::TemporaryFolder folder;
  test::write_file(folder.path() / "config.json", config.dump());
  if (generation_config != nullptr) test::write_file(folder.path() / "generation_config.json", generation_config);
  return read_model_config(folder.path());
}

TEST(DenseConfig, JoinsTheEndTokensOfBothFiles) {
  EXPECT_THAT(read_patched("llama-tiny", R"({"eos_token_id": 9})", R"({"eos_token_id": [1, 9, 8]})").eos_tokens(),
              ElementsAre(9, 1, 8));
}

TEST(DenseConfig, IsKnownByItsModelTypeAlone) {
  for (const char* name : {"llama-tiny", "qwen3-tiny"}) {
    EXPECT_EQ(read_patched(name, R"({"architectures": null})").layer_count(), 3);
  }
}

TEST(DenseConfig, RefusesByNameWhatWouldChangeTheAnswers) {
  struct Change {
    const char* name;
    const char* patch;
    const char* message;
  };
  for (const Change& change : std::initializer_list<Change>{
           {"llama-tiny", R"({"architectures": ["LlamaForSequenceClassification"]})", "is not supported"},
           {"qwen3-tiny", R"({"architectures": ["Qwen3MoeForCausalLM"]})", "Qwen3MoeForCausalLM is not supported"},
           {"llama-tiny", R"({"attention_bias": true})", "attention_bias is true"},
           {"llama-tiny", R"({"mlp_bias": true})", "mlp_bias is true"},
           {"llama-tiny", R"({"hidden_act": "gelu"})", "hidden_act is"},
           {"llama-tiny", R"({"is_causal": false})", "is_causal is false"},
           {"llama-tiny", R"({"sliding_window": 4096})", "sliding_window is 4096"},
           {"qwen3-tiny", R"({"use_sliding_window": true})", "use_sliding_window is true"},
           {"qwen3-tiny", R"({"layer_types": ["full_attention", "sliding_attention"]})", "layer_types is"},
           {"qwen3-tiny", R"({"quantization_config": {"quant_method": "fp8"}})", "quantization_config is"},
           {"qwen3-tiny", R"({"head_dim": 96})", "head_dim is 96"},
           {"llama-tiny", R"({"num_attention_heads": 16})", "64 or 128 times num_attention_heads"},
           {"llama-tiny", R"({"num_attention_heads": 1024})", "64 or 128 times num_attention_heads"},
           {"llama-tiny", R"({"num_key_value_heads": 3})", "num_key_value_heads is 3"},
           {"llama-tiny", R"({"num_hidden_layers": 5000})", "num_hidden_layers is 5000"},
           {"llama-tiny", R"({"eos_token_id": [2, 512]})", "within the vocabulary"},
           {"llama-tiny", R"({"rope_interleaved": true})", "rope_interleaved is true"},
           {"llama-tiny", R"({"partial_rotary_factor": 0.5})", "partial_rotary_factor is 0.5"},
           {"llama-tiny", R"({"rope_theta": 1})", "rope_theta is 1"},
           {"llama-tiny", R"({"rope_scaling": {"rope_type": "dynamic"}})", "rope_scaling.rope_type is"},
           {"llama-tiny", R"({"rope_scaling": {"factor": 0}})", "rope_scaling.factor is 0"},
           {"llama-tiny", R"({"rope_scaling": {"high_freq_factor": 0.5}})", "high_freq_factor is 0.5"},
           {"llama-linear-tiny", R"({"rope_scaling": {"type": "longrope"}})", "rope_scaling.type is"},
           {"qwen3-tiny", R"({"rope_parameters": {"partial_rotary_factor": 0.25}})", "partial_rotary_factor is"},
           {"qwen3-tiny", R"({"rope_scaling": {"rope_type": "yarn", "factor": 4}})", "rope_theta is absent"},
           {"qwen3-yarn-tiny", R"({"rope_parameters": {"mscale": 0.7}})", "mscale is 0.7"},
           {"qwen3-yarn-tiny", R"({"rope_parameters": {"truncate": false}})", "truncate is false"},
           {"qwen3-yarn-tiny", R"({"rope_parameters": {"beta_slow": 0}})", "beta_slow is 0"}}) {
    EXPECT_THAT(test::input_error_of([&] { read_patched(change.name, change.patch); }), HasSubstr(change.message))
        << change.patch;
  }
}

}  // namespace
}  // namespace moat
