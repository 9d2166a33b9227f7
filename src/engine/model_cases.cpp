#include "engine/model_cases.h"

#include <algorithm>
#include <array>

#include "model/moe.h"
#include "ops/probe/experts.h"
#include "ops/probe/gqa.h"
#include "ops/probe/kda.h"
#include "ops/probe/mla.h"
#include "ops/probe/sampling.h"
#include "ops/probe/step.h"
#include "ops/probe/stripes.h"

namespace moat {
namespace {

using namespace probe;

constexpr int32_t kPrefillRows = kMlaMaxAbsorbedRows + 32;
constexpr int32_t kContext = 300;
constexpr int32_t kSequences = 3;
// A GPU changes to another kernel between these.
constexpr std::array kProductRows = {12, 24, 48, 64, 96, 128, 160, 192, 256, 400, 1600};
constexpr std::array kResidualRows = {1, 40, 100};
constexpr std::array<std::pair<int32_t, int32_t>, 4> kKdaBatches = {
    {{1, 8}, {2, 8}, {6, 1}, {6, 8}}};  // sequences, rows
// Long enough to be cut among blocks, with one row and with the widest verify step.
constexpr int32_t kCutContext = 1100;
constexpr std::array kSteppingRows = {1, 1 + kMaxProposals};
constexpr std::array kTunedRows = {1,   2,   3,   4,   6,   8,   12,   16,   24,   32,   48,   64,  96,
                                   128, 192, 256, 384, 512, 768, 1024, 1536, 2048, 3072, 4096, 8192};
constexpr int32_t kMostTunedProductRows = 256;  // beyond this there is only the vendor's library

constexpr int32_t kLoadRows = 4096;
constexpr int32_t kLoadUsers = 32;

void add_dense(const KimiConfig& model, int32_t ranks, std::vector<Case>& cases) {
  const int32_t hidden = model.hidden;
  const int32_t kda_width = model.kda.heads / ranks * kKdaDim;
  const int32_t shared_inner = model.moe.shared_inner / ranks;
  const int32_t blocks = model.layers_per_block > 0 ? ceil_div(model.layer_count(), model.layers_per_block) : 0;
  const Activation activation{model.gate_cap, model.up_cap};
  cases.insert(cases.end(), {gather_rows_case(kSequences, hidden), residual_case({1, hidden, blocks}),
                             residual_case({kPrefillRows, hidden, blocks}), linear_case({1, hidden, 4 * kda_width}),
                             linear_case({kSequences, kda_width, hidden}), linear_case({kPrefillRows, hidden, kKdaDim}),
                             linears_case({{1, hidden, model.moe.experts, true}, {1, hidden, 2 * shared_inner}}),
                             rms_norm_case({kPrefillRows, hidden}), glu_case(kPrefillRows, shared_inner, activation)});
  if (model.moe.latent > 0) {
    cases.push_back(glu_and_norm_case({1, shared_inner, model.moe.latent, model.moe.latent / ranks, activation}));
  }
}

ExpertsShape experts_shape(const KimiConfig& model, int32_t ranks, int32_t rows, int32_t experts, int32_t chosen) {
  ExpertShape expert = whole_expert_shape(model);
  expert.inner /= ranks;
  experts = std::min(experts, model.moe.experts);
  // Random weights take longer to make than to multiply.
  return {.rows = rows,
          .experts = experts,
          .chosen = std::min(chosen, experts),
          .expert = expert,
          .activation = {model.gate_cap, model.up_cap},
          .distinct = 3};
}

void add_experts(const KimiConfig& model, int32_t ranks, std::vector<Case>& cases) {
  const KimiConfig::Moe& moe = model.moe;
  cases.insert(cases.end(), {route_case({kSequences, moe.experts, moe.chosen, moe.renormalizes}),
                             mix_rows_case(kSequences, moe.chosen, whole_expert_shape(model).width),
                             experts_case(experts_shape(model, ranks, 1, moe.chosen, moe.chosen)),
                             experts_case(experts_shape(model, ranks, kPrefillRows, 2, 1))});
}

void add_attention(const KimiConfig& model, const Deployment& deployment, CacheType cache_type,
                   std::vector<Case>& cases) {
  const int32_t kda_heads = model.kda.heads / deployment.placement.shard.count;
  const int32_t mla_heads = model.mla.heads / deployment.placement.shard.count;
  const bool is_bounded = model.kda.decay_bound < 0;
  const BatchShape stepping = uniform_batch(kSequences, kContext, 1 + deployment.max_proposals);
  const BatchShape chunk = uniform_batch(1, kContext, kPrefillRows);
  cases.insert(
      cases.end(),
      {kda_step_case({kda_heads, stepping, is_bounded}, deployment.max_proposals),
       kda_prefill_case({kda_heads, chunk, is_bounded}), mla_store_case(stepping, cache_type, model.mla.query_rank),
       mla_absorb_case(kSequences, mla_heads), mla_attend_case(stepping, mla_heads, cache_type),
       mla_output_case(kSequences, mla_heads, model.mla.has_gate), mla_gather_case(chunk, cache_type),
       mla_attend_slice_case({mla_heads, kContext, kPrefillRows, 0, model.mla.has_gate})});
  if (const Shard stripe = deployment.placement.stripe; stripe.count > 1) {
    cases.insert(cases.end(),
                 {stripe_batch_case(stepping, kSequences, stripe),
                  mla_attend_case(uniform_batch(kSequences, kContext), mla_heads * stripe.count, cache_type),
                  weigh_stripe_case(kSequences, mla_heads * stripe.count, stripe)});
  }
}

void add_sampling(const Deployment& deployment, std::vector<Case>& cases) {
  const SamplingShape sampling{8, deployment.model.vocab_size()};
  const StepShape step{kSequences, deployment.max_proposals, 1, 1};
  cases.insert(cases.end(), {adjust_logits_case(sampling), mask_logits_case(sampling), find_cutoffs_case(sampling),
                             draw_case(sampling, true), score_case(sampling), assign_pages_case(kSequences),
                             begin_step_case(step), finish_step_case(step)});
}

GqaShape gqa_shape(const DecoderConfig& config, int32_t ranks, BatchShape batch) {
  return {config.heads / ranks, config.kv_heads / ranks, config.head_dim, std::move(batch)};
}

void add_draft(const DraftConfig& draft, int32_t ranks, std::vector<Case>& cases) {
  const GqaShape shape = gqa_shape(draft, ranks, uniform_batch(kSequences, kContext, draft.block));
  cases.insert(cases.end(), {gqa_store_case(shape, true), gqa_attend_case(shape, false),
                             place_proposals_case({kSequences, draft.block}, 0.5)});
}

std::vector<Case> forward_pass_cases(const KimiConfig& model, const Deployment& deployment, CacheType cache_type) {
  const int32_t ranks = deployment.placement.shard.count;
  std::vector<Case> cases;
  add_dense(model, ranks, cases);
  add_experts(model, ranks, cases);
  add_attention(model, deployment, cache_type, cases);
  if (deployment.draft) add_draft(*deployment.draft, ranks, cases);
  return cases;
}

std::vector<Case> forward_pass_cases(const DenseConfig& model, const Deployment& deployment, CacheType /*cache_type*/) {
  const int32_t ranks = deployment.placement.shard.count;
  const int32_t hidden = model.hidden;
  const int32_t inner = model.inner / ranks;
  // Random weights take longer to make than to multiply.
  const auto product = [](int32_t rows, int32_t inputs, int32_t outputs, bool f32_out = false) {
    constexpr int32_t kMostWeights = 1 << 25;
    return linear_case({rows, inputs, std::min(outputs, round_up(kMostWeights / inputs, 64)), f32_out});
  };
  const GqaShape stepping = gqa_shape(model, ranks, uniform_batch(kSequences, kContext, 1 + deployment.max_proposals));
  return {gather_rows_case(kSequences, hidden),
          residual_case({1, hidden}),
          residual_case({kPrefillRows, hidden}),
          product(1, hidden, (model.heads + 2 * model.kv_heads) / ranks * model.head_dim),
          product(kSequences, model.heads / ranks * model.head_dim, hidden),
          product(1, hidden, 2 * inner),
          product(kSequences, inner, hidden),
          product(1, hidden, model.vocab_size / ranks, true),
          product(kPrefillRows, hidden, model.head_dim),
          glu_case(kPrefillRows, inner, kSilu),
          gqa_store_case(stepping, model.has_head_norms),
          gqa_attend_case(stepping),
          gqa_attend_case(gqa_shape(model, ranks, uniform_batch(1, kContext, kPrefillRows)))};
}

void add_other_kernels(const KimiConfig& model, int32_t ranks, CacheType cache_type, std::vector<Case>& cases) {
  for (const int32_t rows : kProductRows) {
    cases.push_back(linear_case({rows, model.kda.heads / ranks * kKdaDim, model.hidden}));
  }
  const int32_t shared_outputs = 2 * model.moe.shared_inner / ranks;
  cases.push_back(linears_case({{100, model.hidden, model.moe.experts, true}, {100, model.hidden, shared_outputs}}));
  // The experts' kernel goes by the rows that an expert has, unless all the pairs are very few.
  for (const auto& [rows, experts] : {std::pair(6, 2), {35, 48}, {35, 16}, {48, 16}, {80, 16}, {40, 4}, {56, 4}}) {
    cases.push_back(experts_case(experts_shape(model, ranks, rows, experts, 4)));
  }
  for (const int32_t rows : kSteppingRows) {
    const BatchShape batch = uniform_batch(2, kCutContext, rows);
    cases.push_back(mla_attend_case(batch, model.mla.heads / ranks, cache_type));
    cases.push_back(kda_step_case({model.kda.heads / ranks, batch, model.kda.decay_bound < 0}, rows - 1));
  }
  for (const auto& [sequences, rows] : kKdaBatches) {
    const BatchShape batch = uniform_batch(sequences, kContext, rows);
    cases.push_back(kda_step_case({model.kda.heads / ranks, batch, model.kda.decay_bound < 0}, rows - 1));
  }
  for (int32_t blocks = 1; model.layers_per_block > 0 && (blocks - 1) * model.layers_per_block < model.layer_count();
       blocks += 2) {
    for (const int32_t rows : kResidualRows) cases.push_back(residual_case({rows, model.hidden, blocks}));
  }
  cases.push_back(mla_attend_slice_case({model.mla.heads / ranks, kContext, kPrefillRows, 256, model.mla.has_gate}));
}

void add_other_kernels(const DenseConfig& model, int32_t ranks, CacheType /*cache_type*/, std::vector<Case>& cases) {
  for (const int32_t rows : kProductRows) {
    cases.push_back(linear_case({rows, model.heads / ranks * model.head_dim, model.hidden}));
  }
  for (const int32_t rows : kSteppingRows) {
    cases.push_back(gqa_attend_case(gqa_shape(model, ranks, uniform_batch(2, kCutContext, rows))));
  }
}

std::vector<Case> heaviest_cases(const KimiConfig& model, int32_t ranks, CacheType cache_type) {
  constexpr int64_t kMostExpertBytes = 2 * kGiB;
  const int32_t kda_heads = model.kda.heads / ranks;
  const int32_t mla_heads = model.mla.heads / ranks;
  const bool is_bounded = model.kda.decay_bound < 0;
  const auto experts = [&](int32_t rows) {
    const int64_t fitting = ceil_div(kMostExpertBytes * ranks, whole_expert_shape(model).bytes());
    return experts_case(experts_shape(model, ranks, rows, static_cast<int32_t>(fitting), model.moe.chosen));
  };
  return {linear_case({kLoadUsers, model.hidden, 4 * kda_heads * kKdaDim}),
          linear_case({kLoadRows, model.hidden, 4 * kda_heads * kKdaDim}),
          experts(kLoadUsers),
          experts(kLoadRows),
          kda_step_case({kda_heads, uniform_batch(kLoadUsers, kContext), is_bounded}),
          kda_prefill_case({kda_heads, uniform_batch(1, 0, kLoadRows), is_bounded}),
          mla_attend_case(uniform_batch(kLoadUsers, kLoadRows), mla_heads, cache_type),
          mla_attend_slice_case({mla_heads, 0, kLoadRows, 0, model.mla.has_gate})};
}

std::vector<Case> heaviest_cases(const DenseConfig& model, int32_t ranks, CacheType /*cache_type*/) {
  return {linear_case({kLoadUsers, model.hidden, 2 * model.inner / ranks}),
          linear_case({kLoadRows, model.hidden, 2 * model.inner / ranks}),
          gqa_attend_case(gqa_shape(model, ranks, uniform_batch(kLoadUsers, kLoadRows))),
          gqa_attend_case(gqa_shape(model, ranks, uniform_batch(1, 0, kLoadRows)))};
}

std::vector<Case> tunable_cases(const KimiConfig& model, int32_t ranks) {
  const int32_t hidden = model.hidden;
  const int32_t heads = model.kda.heads / ranks;
  const int32_t shared_inner = model.moe.shared_inner / ranks;
  const int32_t latent = model.moe.latent / ranks;
  const int32_t gate_width = model.kda.has_full_rank_gate ? heads * kKdaDim : kKdaDim;
  const int32_t kda_outputs = round_up(3 * heads * kKdaDim + gate_width + kKdaDim + heads, 16);
  std::vector<Case> cases;
  for (const int32_t rows : kTunedRows) {
    cases.push_back(experts_case(experts_shape(model, ranks, rows, model.moe.experts, model.moe.chosen)));
    if (rows > kMostTunedProductRows) continue;
    const bool is_apart = latent > 0 && overlaps_shared_experts(rows, ranks);
    const int32_t after_router = latent + (is_apart ? 0 : 2 * shared_inner);
    cases.insert(cases.end(), {linear_case({rows, hidden, kda_outputs}), linear_case({rows, heads * kKdaDim, hidden}),
                               linears_case({{rows, hidden, model.moe.experts, true}, {rows, hidden, after_router}}),
                               linear_case({rows, shared_inner + latent, hidden})});
    if (is_apart) cases.push_back(linear_case({rows, hidden, 2 * shared_inner}));
  }
  return cases;
}

std::vector<Case> tunable_cases(const DenseConfig& model, int32_t ranks) {
  const int32_t hidden = model.hidden;
  const int32_t inner = model.inner / ranks;
  std::vector<Case> cases;
  for (const int32_t rows : kTunedRows) {
    if (rows > kMostTunedProductRows) break;
    cases.insert(cases.end(), {linear_case({rows, hidden, (model.heads + 2 * model.kv_heads) / ranks * model.head_dim}),
                               linear_case({rows, model.heads / ranks * model.head_dim, hidden}),
                               linear_case({rows, hidden, 2 * inner}), linear_case({rows, inner, hidden})});
  }
  return cases;
}

}  // namespace

std::vector<Case> model_cases(const Deployment& deployment, CacheType cache_type) {
  std::vector<Case> cases =
      deployment.model.visit([&](const auto& model) { return forward_pass_cases(model, deployment, cache_type); });
  add_sampling(deployment, cases);
  return cases;
}

std::vector<Case> start_up_cases(const Deployment& deployment, CacheType cache_type) {
  return deployment.model.visit([&](const auto& model) {
    std::vector<Case> cases = forward_pass_cases(model, deployment, cache_type);
    add_other_kernels(model, deployment.placement.shard.count, cache_type, cases);
    return cases;
  });
}

std::vector<Case> load_cases(const Deployment& deployment, CacheType cache_type) {
  return deployment.model.visit(
      [&](const auto& model) { return heaviest_cases(model, deployment.placement.shard.count, cache_type); });
}

std::vector<Case> tuning_cases(const Deployment& deployment) {
  return deployment.model.visit(
      [&](const auto& model) { return tunable_cases(model, deployment.placement.shard.count); });
}

}  // namespace moat
