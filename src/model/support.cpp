#include "model/support.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/error.h"
#include "ops/experts.h"

namespace moat {
namespace {

constexpr int32_t kMaxRanks = 128;
constexpr int32_t kMaxHeads = 1024;
constexpr int32_t kVectorValues = 8;  // bf16 values in the 16 bytes that kernels load at a time

struct Size {
  const char* field;
  int32_t value;
  int32_t multiple;
  bool is_shared_out;

  bool fits(int32_t ranks) const { return value % (is_shared_out ? multiple * ranks : multiple) == 0; }
};

std::vector<Size> sizes(const KimiConfig& config) {
  return {{"hidden_size", config.hidden, kMxfp4Block, false},
          {"q_lora_rank", config.mla.query_rank, kVectorValues, false},
          {"routed_expert_hidden_size", config.moe.latent, kMxfp4Block, false},
          {"num_heads", config.kda.heads, 1, true},
          {"num_attention_heads", config.mla.heads, 1, true},
          {"intermediate_size", config.dense_inner, kVectorValues, true},
          {"moe_intermediate_size", config.moe.inner, kMxfp4Block, true},
          {"routed_expert_hidden_size", config.moe.latent, kVectorValues, true}};
}

std::vector<Size> sizes(const DenseConfig& config) {
  return {{"num_key_value_heads", config.kv_heads, 1, true}, {"intermediate_size", config.inner, kVectorValues, true}};
}

std::vector<Size> all_sizes(const ModelConfig& model, const std::optional<DraftConfig>& draft, int32_t ranks) {
  std::vector<Size> all = model.visit([](const auto& config) { return sizes(config); });
  all.push_back({"vocab_size", model.vocab_size(), ranks > 1 ? 4 : 1, true});
  all.push_back({"hidden_size", model.hidden(), kVectorValues, true});
  if (draft) {
    all.insert(all.end(), {{"the draft's markov_rank", draft->markov_rank, kVectorValues, false},
                           {"the draft's num_key_value_heads", draft->kv_heads, 1, true},
                           {"the draft's intermediate_size", draft->inner, kVectorValues, true}});
  }
  return all;
}

void check_at_most(const char* what, int32_t value, int32_t most) {
  require(value <= most, "the model has {} {}, but moat's kernels take at most {}", value, what, most);
}

void check_counts(const KimiConfig& config) {
  check_at_most("heads", std::max(config.kda.heads, config.mla.heads), kMaxHeads);
  check_at_most("experts", config.moe.experts, kMaxExperts);
  check_at_most("experts for each token", config.moe.chosen, kMaxChosenExperts);
  if (config.layers_per_block > 0) {
    check_at_most("residual blocks", ceil_div(config.layer_count(), config.layers_per_block), kMaxBankBlocks);
  }
}

void check_counts(const DecoderConfig& config) { check_at_most("heads", config.heads, kMaxHeads); }

}  // namespace

void check_supported(const ModelConfig& model, const std::optional<DraftConfig>& draft, int32_t ranks) {
  model.visit([](const auto& config) { check_counts(config); });
  if (draft) {
    check_counts(*draft);
    check_at_most("rows in its draft's block", draft->block, kMaxProposals);
  }

  const auto misfit = [&](int32_t count) -> std::optional<Size> {
    for (const Size& size : all_sizes(model, draft, count)) {
      if (!size.fits(count)) return size;
    }
    return std::nullopt;
  };
  if (const auto size = misfit(1)) {
    throw InputError("{} is {}, but moat's kernels need a multiple of {}", size->field, size->value, size->multiple);
  }
  std::vector<int32_t> degrees;
  for (int32_t count = 1; count <= kMaxRanks; ++count) {
    if (!misfit(count)) degrees.push_back(count);
  }
  require(std::ranges::count(degrees, ranks) == 1, "--tp-size {} does not divide this model; these do: {}", ranks,
          fmt::join(degrees, ", "));
}

}  // namespace moat
