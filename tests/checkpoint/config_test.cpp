#include <gmock/gmock.h>

#include "checkpoint/draft_config.h"
#include "checkpoint/model_config.h"
#include "support/models.h"

namespace moat {
namespace {

using test::input_error_of;
using testing::ElementsAre;
using testing::HasSubstr;

struct Damage {
  const char* from;
  const char* to;
  const char* message;
};

// Only the config, which is all that these tests read.
std::string error_after(const std::filesystem::path& original, const Damage& damage,
                        const std::function<void(const std::filesystem::path&)>& read) {
  const test::ModelCopy copy(original / "config.json");
  copy.replace("config.json", damage.from, damage.to);
  return input_error_of([&] { read(copy.path()); });
}

TEST(KimiConfig, ReadsK3sPublishedConfig) {
  if (!test::k3_data()) GTEST_SKIP() << test::kNoK3Data;
  const KimiConfig config = read_kimi_config(*test::k3_data());
  EXPECT_EQ(config.count_layers(AttentionKind::kKda), 69);
  EXPECT_EQ(config.count_layers(AttentionKind::kMla), 24);
  EXPECT_EQ(config.layers[3], AttentionKind::kMla);
  EXPECT_EQ(config.max_context, 1048576);
  EXPECT_EQ(config.moe.shared_inner, 6144);
  EXPECT_TRUE(config.moe.is_mxfp4);
  EXPECT_THAT(config.eos_tokens, ElementsAre(163586));
}

TEST(KimiConfig, ReadsKimiLinearWhoseContextHasAnotherName) {
  const test::TemporaryFolder folder;
  std::string text = test::read_file("conformance/configs/kimi-linear-tiny.json");
  const std::string_view name = "max_position_embeddings";
  test::write_file(folder.path() / "config.json", text.replace(text.find(name), name.size(), "model_max_length"));
  test::write_file(folder.path() / "generation_config.json", R"({"eos_token_id": [258, 257]})");
  const KimiConfig config = read_kimi_config(folder.path());
  EXPECT_EQ(config.tensor_prefix, "");
  EXPECT_EQ(config.max_context, 1048576);
  EXPECT_EQ(config.kda.decay_bound, 0);
  EXPECT_EQ(config.moe.latent, 0);
  EXPECT_THAT(config.eos_tokens, ElementsAre(258, 257));
}

TEST(KimiConfig, NamesTheFieldThatIsWrong) {
  for (const Damage& damage : std::initializer_list<Damage>{
           {"KimiK3ForConditionalGeneration", "GPT2LMHeadModel", "architecture GPT2LMHeadModel is not supported"},
           {"KimiK3ForConditionalGeneration", "DSparkDraftModel", "--speculative-draft-model-path"},
           {R"("hidden_size": 256)", R"("hidden_size": "256")", R"(text_config.hidden_size is "256")"},
           {R"("hidden_size": 256)", R"("hidden_size": 4294967552)", "hidden_size is 4294967552"},
           {R"("hidden_size": 256)", R"("hidden_size": -1)", "hidden_size is -1"},
           {R"("hidden_size": 256)", R"("hidden": 256)", "lacks the field text_config.hidden_size"},
           {R"("hidden_size": 256)", R"("hidden_size": 1e999)", "out of range"},
           {R"("hidden_size": 256)", R"("hidden_size": )", "not valid JSON at byte"},
           {R"("head_dim": 128)", R"("head_dim": 64)", "head_dim is 64, but must be 128"},
           {R"("mla_use_nope": true)", R"("mla_use_nope": false)", "mla_use_nope"},
           {R"("num_expert_group": 1)", R"("num_expert_group": 8)", "num_expert_group"},
           {R"("latent_moe_use_norm": true)", R"("latent_moe_use_norm": false)", "latent_moe_use_norm"},
           {R"("num_experts": 16)", R"("num_experts": 2)", "num_experts_per_token"},
           {R"("num_hidden_layers": 6)", R"("num_hidden_layers": 7)", "layer 7 of 7"},
           {R"("eos_token_id": 258)", R"("eos_token_id": 512)", "within the vocabulary"},
           {"mxfp4-pack-quantized", "pack-quantized", "quantization_config.format"},
           {R"("situ")", R"("gelu")", "hidden_act"}}) {
    EXPECT_THAT(error_after(test::kNanoPath, damage, read_model_config), HasSubstr(damage.message));
  }
}

TEST(KimiConfig, SaysWhatAFolderLacks) {
  const test::TemporaryFolder folder;
  EXPECT_THAT(input_error_of([&] { read_kimi_config(folder.path()); }), HasSubstr("has no config.json"));
  EXPECT_THAT(input_error_of([&] { read_kimi_config(folder.path() / "x"); }), HasSubstr("no model folder"));
}

TEST(DraftConfig, WorksOutYarn) {
  const DraftConfig draft = read_draft_config(test::kNanoDraftPath, read_kimi_config(test::kNanoPath));
  EXPECT_THAT(draft.tapped_layers, ElementsAre(1, 3, 4));
  EXPECT_EQ(draft.rope.frequencies[0], 1);
  EXPECT_NEAR(draft.rope.frequencies[21], 2.200361e-3, 1e-9);
  EXPECT_NEAR(draft.rope.frequencies[31], 2.756799e-5, 1e-11);
  EXPECT_FLOAT_EQ(draft.rope.magnitude, 1.2772589F);
}

TEST(DraftConfig, RefusesADraftThatDoesNotMatch) {
  const KimiConfig target = read_kimi_config(test::kNanoPath);
  for (const Damage& damage : std::initializer_list<Damage>{
           {R"("hidden_size": 256)", R"("hidden_size": 7168)", "hidden_size is 7168, but must be 256 to match"},
           {R"("vocab_size": 512)", R"("vocab_size": 1024)", "vocab_size is 1024"},
           {R"("num_target_layers": 6)", R"("num_target_layers": 93)", "num_target_layers is 93"},
           {R"("target_layer_ids": [)", R"("target_layer_ids": [6,)", "target_layer_ids"},
           {R"("mask_token_id": 496)", R"("mask_token_id": 512)", "mask_token_id"},
           {R"("mask_token_id": 496)", R"("mask_token_id": 496, "markov_head_type": "rnn")", "markov_head_type"},
           {"DSparkDraftModel", "K3DSparkModel", "architecture is K3DSparkModel"},
           {R"("yarn")", R"("dynamic")", "rope_type"}}) {
    const auto read = [&](const std::filesystem::path& folder) { read_draft_config(folder, target); };
    EXPECT_THAT(error_after(test::kNanoDraftPath, damage, read), HasSubstr(damage.message));
  }
}

}  // namespace
}  // namespace moat
