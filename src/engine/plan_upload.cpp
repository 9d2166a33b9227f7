#include "engine/plan_upload.h"

#include <numeric>

#include "base/error.h"

namespace moat {
namespace {

void set_up_slot(const Rank& rank, const StepPlan& plan, const SlotSetup& setup) {
  const SlotTables& slots = rank.layout().slots;
  rank.upload<Sampler>(slots.samplers + setup.slot, {&setup.sampler, 1});
  rank.upload(slots.biases.row(setup.slot), std::span(plan.biases).subspan(setup.first_bias, setup.sampler.bias_count));
  if (!setup.sampler.has_penalties()) return;

  std::vector<uint32_t> counts(slots.counts.cols);
  const auto tokens = std::span(plan.tokens).subspan(setup.first_token, setup.prompt_tokens + setup.output_tokens);
  for (const TokenId token : tokens.first(setup.prompt_tokens)) counts[token] = kInPrompt;
  for (const TokenId token : tokens.last(setup.output_tokens)) ++counts[token];
  rank.upload<uint32_t>(slots.counts.row(setup.slot), counts);
}

}  // namespace

// Outside a pipeline, the device fills in each stepping sequence's first, and a draft model's proposals.
std::vector<TokenId> known_tokens(const StepPlan& plan, std::span<const Sequence> sequences, int32_t rows) {
  std::vector<TokenId> tokens(rows);
  for (size_t i = 0; i < sequences.size(); ++i) {
    const auto source = plan.tokens.begin() + plan.sequences[i].first_token;
    const Sequence& sequence = sequences[i];
    if (plan.sequences[i].kind == SequenceKind::kPrefill) {
      std::copy_n(source, sequence.rows, tokens.begin() + sequence.first_row);
    } else if (!plan.runs_draft) {
      tokens[sequence.first_row] = plan.sequences[i].last_token;
      std::copy_n(source, sequence.rows - 1, tokens.begin() + sequence.first_row + 1);
    }
  }
  return tokens;
}

std::vector<Sequence> place_sequences(const StepPlan& plan) {
  std::vector<Sequence> sequences;
  sequences.reserve(plan.sequences.size());
  int32_t stepping_row = 0;
  int32_t prefill_row = plan.stepping_rows;
  for (const PlannedSequence& planned : plan.sequences) {
    int32_t& row = planned.kind == SequenceKind::kPrefill ? prefill_row : stepping_row;
    sequences.push_back(planned.sequence);
    sequences.back().first_row = row;
    row += planned.sequence.rows;
  }
  return sequences;
}

StepShape shape_of_plan(const StepPlan& plan, std::span<const Sequence> sequences) {
  const auto stepping = static_cast<int32_t>(std::ranges::count_if(
      plan.sequences, [](const PlannedSequence& planned) { return planned.kind != SequenceKind::kPrefill; }));
  return {stepping, plan.stepping_rows, plan.stepping_rows > stepping, sequences.subspan(stepping)};
}

void upload_slot_changes(const Rank& rank, const StepPlan& plan) {
  for (const SlotSetup& setup : plan.setups) set_up_slot(rank, plan, setup);

  const std::span<PageAssignment> buffer = rank.layout().step.page_assignments;
  for (size_t first = 0; first < plan.pages.size(); first += buffer.size()) {
    const auto some = std::span(plan.pages).subspan(first, std::min(buffer.size(), plan.pages.size() - first));
    rank.upload(buffer.data(), some);
    rank.ops().assign_pages({buffer.data(), static_cast<int32_t>(some.size()), rank.layout().slots.page_table});
  }
}

void upload_batch(const Rank& rank, const StepPlan& plan, std::span<const Sequence> sequences, const StepShape& shape) {
  const StepBuffers& step = rank.layout().step;
  std::vector<Sequence> padded(sequences.begin(), sequences.end());
  padded.resize(shape.stepping + shape.chunks.size(), Sequence{.first_row = plan.stepping_rows});
  rank.upload<Sequence>(step.target.sequences, padded);

  if (!shape.chunks.empty() || (shape.verifies && !plan.runs_draft) || rank.layout().placement.is_pipelined()) {
    rank.upload<TokenId>(step.target.tokens, known_tokens(plan, sequences, shape.rows()));
  }
  if (!shape.chunks.empty()) {
    std::vector<int32_t> sampled_rows(shape.stepping_rows);
    std::iota(sampled_rows.begin(), sampled_rows.end(), 0);
    for (const Sequence& chunk : shape.chunks) sampled_rows.push_back(chunk.first_row + chunk.rows - 1);
    rank.upload<int32_t>(step.sampled_rows, sampled_rows);
  }
  if (plan.runs_draft) rank.upload<int32_t>(step.row_budget, {&plan.stepping_rows, 1});
}

void upload_masks(const Rank& rank, const StepMasks& masks) {
  const StepBuffers& step = rank.layout().step;
  ensure(std::ssize(masks.mask_of_draw) <= step.masks.rows && masks.words.size() % step.masks.cols == 0,
         "{} words of masks for {} draws do not suit the model", masks.words.size(), masks.mask_of_draw.size());
  rank.upload<int32_t>(step.mask_of_draw, masks.mask_of_draw);
  rank.upload<uint32_t>(step.masks.data, masks.words);
}

void upload_draft_batch(const Rank& rank, std::span<const Sequence> stepping, int32_t padded_count) {
  const BatchBuffers& buffers = rank.layout().step.draft;
  const DraftConfig& draft = rank.layout().draft->config();
  const auto count = static_cast<int32_t>(stepping.size());
  std::vector<Sequence> blocks(padded_count, {.first_row = count * draft.block});
  for (int32_t i = 0; i < count; ++i)
    blocks[i] = {.slot = stepping[i].slot, .first_row = i * draft.block, .rows = draft.block};
  rank.upload<Sequence>(buffers.sequences, blocks);
  rank.upload<TokenId>(buffers.tokens,
                       std::vector<TokenId>(static_cast<size_t>(count) * draft.block, draft.mask_token));
}

}  // namespace moat
