#include "engine/rank_layout.h"

#include "grammar/grammar.h"
#include "model/dense_model.h"
#include "model/kimi_model.h"
#include "model/moe.h"
#include "ops/scratch.h"
#include "sched/config.h"

namespace moat {
namespace {

constexpr int32_t kPageAssignmentsPerCall = 4096;
// Prompts are scored this many rows at a time, or more if there is room for more anyway.
constexpr int32_t kMinLogitRows = 64;

std::unique_ptr<Model> make_model(const KimiConfig& config, const Deployment& deployment, const Capacity& capacity,
                                  Arenas& arenas) {
  return std::make_unique<KimiModel>(config, deployment.placement, capacity, arenas,
                                     deployment.draft ? deployment.draft->tapped_layers : std::vector<int32_t>{});
}

std::unique_ptr<Model> make_model(const DenseConfig& config, const Deployment& deployment, const Capacity& capacity,
                                  Arenas& arenas) {
  return std::make_unique<DenseModel>(config, deployment.placement, capacity, arenas);
}

SlotTables make_slot_tables(const ModelConfig& model, const Capacity& capacity, Arena& arena) {
  return {.page_table = arena.matrix<int32_t>(capacity.slots, page_table_columns(capacity.max_context)),
          .progress = arena.array<SlotProgress>(capacity.slots),
          .samplers = arena.array<Sampler>(capacity.slots),
          .biases = arena.matrix<LogitBias>(capacity.slots, kMaxLogitBiases),
          .counts = arena.matrix<uint32_t>(capacity.slots, model.vocab_size())};
}

int64_t scratch_bytes(const Deployment& deployment, const Capacity& capacity) {
  if (deployment.model.kimi() == nullptr) return kBaseScratchBytes;
  const KimiConfig& model = *deployment.model.kimi();
  const ExpertShape expert = local_expert_shape(whole_expert_shape(model), deployment.placement.shard);
  // Tiers give each choice a row of its own, and run so many rows at a time.
  const int32_t chosen = capacity.expert_slots ? 1 : model.moe.chosen;
  return std::max(experts_scratch_bytes(expert, capacity.max_rows(), chosen),
                  kda_scratch_bytes(model.kda.heads / deployment.placement.shard.count, capacity.max_prefill_rows,
                                    std::min(capacity.slots, capacity.max_prefill_rows)));
}

StepBuffers make_step_buffers(const Deployment& deployment, const Capacity& capacity, Arena& arena) {
  const int32_t block = deployment.draft ? deployment.draft->block : 0;
  const int32_t sampled = capacity.max_stepping_rows();
  const int32_t vocab_size = deployment.model.vocab_size();
  const auto batch = [&](int32_t rows) {
    return BatchBuffers{arena.array<Sequence>(capacity.slots), arena.array<TokenId>(rows), arena.array<Row>(rows)};
  };
  const auto logits = [&](int32_t rows) {
    return arena.matrix<float>(rows, round_up(vocab_size, 4)).column_range(0, vocab_size);
  };
  const int64_t scratch = scratch_bytes(deployment, capacity);
  return {.page_assignments = {arena.array<PageAssignment>(kPageAssignmentsPerCall), kPageAssignmentsPerCall},
          .target = batch(capacity.max_rows()),
          .draft = batch(capacity.slots * block),
          .row_budget = arena.array<int32_t>(1),
          .rehearsed_survival = deployment.rehearsed_survival.empty() ? nullptr : arena.array<float>(block),
          .survival = arena.matrix<float>(capacity.slots, block),
          .every_row = arena.array<int32_t>(capacity.max_rows()),
          .sampled_rows = arena.array<int32_t>(sampled),
          .sampled_hidden = arena.matrix<Bf16>(sampled, deployment.model.hidden()),
          .logits = logits(std::max({sampled, capacity.slots * block, kMinLogitRows})),
          .adjusted_logits = logits(sampled),
          .mask_of_draw = arena.array<int32_t>(sampled),
          .masks = arena.matrix<uint32_t>(sampled, mask_words(vocab_size)),
          .cutoffs = arena.array<Cutoff>(sampled),
          .draws = arena.array<TokenId>(sampled),
          .scores = arena.array<TokenScore>(sampled),
          .outcomes = arena.array<Outcome>(capacity.slots),
          .scored_tokens = arena.array<TokenId>(capacity.max_prefill_rows),
          .prompt_scores = arena.array<TokenScore>(capacity.max_prefill_rows),
          .scratch = {arena.array<std::byte>(scratch), static_cast<size_t>(scratch)}};
}

}  // namespace

RankLayout::RankLayout(const Deployment& deployment, const Capacity& capacity, Arenas& arenas)
    : placement(deployment.placement),
      capacity(capacity),
      model(
          deployment.model.visit([&](const auto& config) { return make_model(config, deployment, capacity, arenas); })),
      slots(make_slot_tables(deployment.model, capacity, arenas.workspace)),
      step(make_step_buffers(deployment, capacity, arenas.workspace)) {
  if (deployment.draft && placement.samples()) draft.emplace(*deployment.draft, placement.shard, capacity, arenas);
}

int64_t max_collective_bytes(const Deployment& deployment, const RankLayout& layout) {
  const Capacity& capacity = layout.capacity;
  const int64_t rows = capacity.max_rows() + int64_t{capacity.slots} * kMaxProposals;  // a draft's block included
  int64_t values = rows * deployment.model.hidden();
  if (const KimiConfig* kimi = deployment.model.kimi()) {
    const int64_t attended =
        std::max<int64_t>(capacity.slice_tokens(), int64_t{capacity.max_stepping_rows()} * kimi->mla.heads);
    values =
        std::max({values, rows * kimi->moe.latent, layout.placement.stripe.count > 1 ? attended * kMlaCacheDim : 0});
  }
  return std::max<int64_t>(values * sizeof(Bf16), layout.step.logits.rows * layout.step.logits.stride * sizeof(float));
}

}  // namespace moat
