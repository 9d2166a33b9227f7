#include "engine/step_program.h"

namespace moat {
namespace {

Batch batch_of(const Rank& rank, const BatchBuffers& buffers, const StepShape& shape, int32_t max_sequence_rows) {
  return {.row_count = shape.rows(),
          .tokens = buffers.tokens,
          .rows = buffers.rows,
          .page_table = rank.layout().slots.page_table,
          .stepping = {buffers.sequences, shape.stepping, max_sequence_rows},
          .stepping_rows = shape.stepping_rows,
          .chunks = shape.chunks};
}

Batch target_batch(const Rank& rank, const StepShape& shape) {
  const RankLayout& layout = rank.layout();
  return batch_of(rank, layout.step.target, shape,
                  shape.verifies ? std::min(1 + layout.capacity.max_proposals, shape.stepping_rows) : 1);
}

void begin_step(const Rank& rank, const BatchBuffers& buffers, const StepShape& shape) {
  const SlotTables& slots = rank.layout().slots;
  rank.ops().begin_step({.sequences = buffers.sequences,
                         .sequence_count = shape.stepping + static_cast<int32_t>(shape.chunks.size()),
                         // Only the stage that samples keeps its slots' progress.
                         .stepping = rank.layout().placement.samples() ? shape.stepping : 0,
                         .progress = slots.progress,
                         .page_table = slots.page_table,
                         .tokens = buffers.tokens,
                         .rows = buffers.rows,
                         .row_count = shape.rows()});
}

LogitRows drawn_rows(const RankLayout& layout, const StepShape& shape) {
  const StepBuffers& step = layout.step;
  return {shape.chunks.empty() ? step.every_row : step.sampled_rows, step.target.rows, layout.slots.samplers};
}

}  // namespace

void run_draft(const Rank& rank, int32_t sequences) {
  const RankLayout& layout = rank.layout();
  const StepBuffers& step = layout.step;
  const DraftModel& draft = *layout.draft;
  const int32_t block = draft.config().block;
  const StepShape shape{sequences, sequences * block};
  begin_step(rank, step.draft, shape);
  const Batch batch = batch_of(rank, step.draft, shape, block);
  draft.propose(rank.pass(batch), layout.model->vocabulary(), layout.slots.samplers, step.logits);
  if (layout.placement.is_pipelined()) return;
  const Proposals proposals = draft.proposals(sequences);
  rank.ops().place_proposals({.sequences = step.target.sequences,
                              .row_budget = step.row_budget,
                              .proposals = proposals.tokens,
                              .confidence = proposals.confidence,
                              .confidence_bias = draft.confidence_bias(),
                              .rehearsed_survival = step.rehearsed_survival,
                              .tokens = step.target.tokens,
                              .survival = step.survival.top(sequences)});
}

void run_target(const Rank& rank, const StepShape& shape) {
  const RankLayout& layout = rank.layout();
  const StepBuffers& step = layout.step;
  begin_step(rank, step.target, shape);
  const Batch batch = target_batch(rank, shape);
  const Pass pass = rank.pass(batch);

  layout.model->forward(pass);
  if (!layout.placement.samples()) return;
  Matrix<const Bf16> hidden = layout.model->output().top(batch.row_count);
  if (!shape.chunks.empty()) {
    const Matrix<Bf16> sampled = step.sampled_hidden.top(shape.draws());
    rank.ops().gather_rows({.table = hidden, .ids = dense_matrix(step.sampled_rows, sampled.rows, 1), .out = sampled});
    hidden = sampled;
  }
  const Matrix<float> logits = step.logits.top(hidden.rows);
  layout.model->vocabulary().logits(pass, hidden, logits);
  rank.ops().adjust_logits({drawn_rows(layout, shape), logits, step.target.tokens, layout.slots.counts,
                            layout.slots.biases, step.adjusted_logits.top(logits.rows)});
}

void run_masks(const Rank& rank, int32_t draws) {
  const StepBuffers& step = rank.layout().step;
  rank.ops().mask_logits({step.mask_of_draw, step.masks, step.adjusted_logits.top(draws)});
}

void run_sampling(const Rank& rank, const StepShape& shape) {
  const RankLayout& layout = rank.layout();
  const StepBuffers& step = layout.step;
  const LogitRows rows = drawn_rows(layout, shape);
  const Matrix<const float> adjusted = step.adjusted_logits.top(shape.draws());
  rank.ops().find_cutoffs({rows, adjusted, step.cutoffs});
  rank.ops().draw({rows, adjusted, step.cutoffs, dense_matrix(step.draws, shape.draws(), 1)});
  rank.ops().score({rows, step.logits.top(shape.draws()), step.draws, step.scores});
  rank.ops().finish_step({.sequences = step.target.sequences,
                          .sequence_count = shape.stepping + static_cast<int32_t>(shape.chunks.size()),
                          .stepping = shape.stepping,
                          .first_prefill_draw = shape.stepping_rows,
                          .tokens = step.target.tokens,
                          .draws = step.draws,
                          .samplers = layout.slots.samplers,
                          .rehearsed_survival = step.rehearsed_survival,
                          .progress = layout.slots.progress,
                          .counts = layout.slots.counts,
                          .outcomes = step.outcomes});
  // Even when nothing is drafted, so that drafting can resume at any step.
  if (layout.draft) layout.draft->take_context(rank.pass(target_batch(rank, shape)), layout.model->taps());
}

void score_prompt(const Rank& rank, int32_t first_row, int32_t first_score, int32_t count) {
  const RankLayout& layout = rank.layout();
  const StepBuffers& step = layout.step;
  for (int32_t done = 0; done < count; done += step.logits.rows) {
    const Matrix<float> logits = step.logits.top(std::min(step.logits.rows, count - done));
    layout.model->vocabulary().logits(rank.pass({}), layout.model->output().row_range(first_row + done, logits.rows),
                                      logits);
    rank.ops().score({.rows = {step.every_row + first_row + done, step.target.rows, layout.slots.samplers},
                      .logits = logits,
                      .tokens = step.scored_tokens + first_score + done,
                      .scores = step.prompt_scores + first_score + done});
  }
}

}  // namespace moat
