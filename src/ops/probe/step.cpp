#include "ops/probe/step.h"

#include <fmt/core.h>

#include "ops/probe/batch.h"
#include "ops/probe/fixture.h"

namespace moat::probe {
namespace {

constexpr int32_t kVocabulary = 6;  // so that tokens repeat
constexpr int32_t kStale = -7;

std::string shape_name(const StepShape& shape) {
  return fmt::format("{}stepping_{}proposals_{}prefills{}{}", shape.stepping, shape.max_proposals, shape.prefills,
                     shape.padding > 0 ? "_padded" : "", shape.rehearsed ? "_rehearsed" : "");
}

Batch random_batch(Fixture& fixture, const StepShape& shape) {
  BatchShape batch{.padding = shape.padding};
  for (int32_t i = 0; i < shape.stepping + shape.prefills; ++i) {
    const int32_t stepping_rows = 1 + (i % 2 == 0 ? shape.max_proposals : fixture.below(shape.max_proposals + 1));
    const int32_t prefill_rows = i % 2 == 0 ? 1 : 1 + fixture.below(300);
    batch.sequences.push_back(
        {i % 3 == 0 ? kPageTokens - 2 : fixture.below(200), i < shape.stepping ? stepping_rows : prefill_rows});
  }
  return {fixture, batch, kGiB};
}

// In a batch with no prefill, padding counts as stepping.
int32_t stepping_count(const StepShape& shape) { return shape.stepping + (shape.prefills == 0 ? shape.padding : 0); }

const float* rehearsed_survival(Fixture& fixture, const StepShape& shape) {
  std::vector<float> survival(kMaxProposals);
  for (int j = 0; j < kMaxProposals; ++j) survival[j] = 1.8F / static_cast<float>(2 + j - j % 2);  // in pairs that tie
  return shape.rehearsed ? fixture.upload(survival) : nullptr;
}

// With one more at the end, which must stay as it is.
template <typename T>
T* upload_watched(Fixture& fixture, const std::string& name, std::vector<T> values) {
  values.emplace_back();
  return fixture.watch_structs(name, fixture.upload(values), static_cast<int32_t>(values.size()));
}

std::vector<TokenId> random_tokens(Fixture& fixture, size_t count) {
  std::vector<TokenId> tokens(count);
  for (TokenId& token : tokens) token = fixture.below(kVocabulary);
  return tokens;
}

}  // namespace

Case assign_pages_case(int32_t count) {
  const auto set_up = [=](Fixture& fixture) -> Run {
    constexpr int32_t kColumns = 9;
    const int32_t slots = count / 4 + 1;
    const std::vector<int32_t> entries = fixture.permutation(slots * kColumns);
    std::vector<PageAssignment> assignments(count);
    for (int32_t i = 0; i < count; ++i) {
      assignments[i] = {entries[i] / kColumns, entries[i] % kColumns, fixture.below(1 << 24)};
    }
    const AssignPagesArgs args{fixture.upload(assignments), count, fixture.output<int32_t>("table", slots, kColumns)};
    return [args](Ops& ops) { ops.assign_pages(args); };
  };
  return {.name = fmt::format("assign_pages/{}", count), .set_up = set_up};
}

Case begin_step_case(const StepShape& shape) {
  const auto set_up = [shape](Fixture& fixture) -> Run {
    Batch batch = random_batch(fixture, shape);
    std::vector<SlotProgress> progress(batch.slots, {kStale, kStale, kStale});
    for (Sequence& sequence : std::span(batch.sequences).first(shape.stepping)) {
      progress[sequence.slot] = {sequence.context, 100 + fixture.below(100), fixture.below(shape.max_proposals + 1)};
      sequence.context = sequence.replay_rows = kStale;
    }
    const size_t rows = batch.rows.size();
    const BeginStepArgs args{
        .sequences = upload_watched(fixture, "sequences", batch.sequences),
        .sequence_count = static_cast<int32_t>(batch.sequences.size()),
        .stepping = stepping_count(shape),
        .progress = fixture.upload(progress),
        .page_table = batch.upload_page_table(fixture),
        .tokens = upload_watched(fixture, "tokens", std::vector<TokenId>(rows, 5)),
        .rows = upload_watched(fixture, "rows", std::vector<Row>(rows, {kStale, kStale, kStale, kStale})),
        .row_count = static_cast<int32_t>(rows)};
    return [args](Ops& ops) { ops.begin_step(args); };
  };
  return {.name = "begin_step/" + shape_name(shape), .set_up = set_up};
}

Case place_proposals_case(const StepShape& shape, double budget_share) {
  const auto set_up = [=](Fixture& fixture) -> Run {
    // A sigmoid of exactly 1, 1/2 or 0 gives products that tie on every back end. One other value adds few near ties.
    constexpr float kBias = 0.5F;
    constexpr float kConfidences[] = {100, 100, -kBias, -kBias, -kBias, -200, kNan};
    Batch batch = random_batch(fixture, shape);
    const auto count = static_cast<int32_t>(batch.sequences.size());
    std::vector<TokenId> proposals(static_cast<size_t>(count) * shape.max_proposals);
    std::vector<float> confidence(proposals.size());
    for (size_t i = 0; i < proposals.size(); ++i) {
      proposals[i] = fixture.below(9) == 0 ? kNone : 100 + fixture.below(100);
      confidence[i] = i % shape.max_proposals == 0 && fixture.below(2) == 0 ? 1.1F : kConfidences[fixture.below(7)];
    }
    for (Sequence& sequence : batch.sequences) sequence.first_row = kStale;
    const auto all_proposals = static_cast<double>(std::ssize(batch.rows) - shape.padding - shape.stepping);
    const int32_t budget = shape.stepping + static_cast<int32_t>(budget_share * all_proposals);

    const PlaceProposalsArgs args{
        .sequences = fixture.watch_structs("sequences", fixture.upload(batch.sequences), shape.stepping),
        .row_budget = fixture.upload(std::vector{budget}),
        .proposals = fixture.upload_matrix(proposals, shape.max_proposals),
        .confidence = fixture.upload_matrix(confidence, shape.max_proposals),
        .confidence_bias = kBias,
        .rehearsed_survival = rehearsed_survival(fixture, shape),
        .tokens = upload_watched(fixture, "tokens", std::vector<TokenId>(batch.rows.size(), kStale)),
        .survival = fixture.blank<float>(count, shape.max_proposals)};
    fixture.watch("survival", args.survival.top(shape.stepping), {.absolute = 1e-9F, .relative = 1e-5F});
    fixture.watch("rows", Matrix<int32_t>{&args.sequences->rows, count, 1, sizeof(Sequence) / sizeof(int32_t)});
    return [args](Ops& ops) { ops.place_proposals(args); };
  };
  return {.name = fmt::format("place_proposals/{}_share{}", shape_name(shape), budget_share), .set_up = set_up};
}

Case finish_step_case(const StepShape& shape) {
  const auto set_up = [shape](Fixture& fixture) -> Run {
    Batch batch = random_batch(fixture, shape);
    const auto count = static_cast<int32_t>(batch.sequences.size());
    const std::vector<TokenId> tokens = random_tokens(fixture, batch.rows.size() + 1);
    const int32_t first_prefill_draw = shape.prefills > 0 ? batch.sequences[shape.stepping].first_row : 0;
    std::vector<TokenId> draws(tokens.begin() + 1, tokens.end());
    for (TokenId& draw : draws) {
      if (fixture.below(4) == 0) draw = fixture.below(kVocabulary + 2) - 2;
      draw = std::max(draw, kNone);
    }
    std::vector<Sampler> samplers(batch.slots);
    for (int32_t i = 0; i < shape.stepping + shape.prefills; ++i) {
      Sequence& sequence = batch.sequences[i];
      sequence.emits = i < shape.stepping || i % 2 == 0 ? 1 : 0;
      samplers[sequence.slot] = {.seed = random_bits(2, i), .presence_penalty = i % 3 == 2 ? 0.0F : 1.0F};
    }
    const std::vector<uint32_t> counts(static_cast<size_t>(batch.slots) * kVocabulary, kInPrompt | 1);
    const FinishStepArgs args{
        .sequences = fixture.upload(batch.sequences),
        .sequence_count = count,
        .stepping = stepping_count(shape),
        .first_prefill_draw = first_prefill_draw,
        .tokens = fixture.upload(tokens),
        .draws = fixture.upload(draws),
        .samplers = fixture.upload(samplers),
        .rehearsed_survival = rehearsed_survival(fixture, shape),
        .progress =
            upload_watched(fixture, "progress", std::vector<SlotProgress>(batch.slots, {kStale, kStale, kStale})),
        .counts = fixture.watch("counts", fixture.upload_matrix(counts, kVocabulary)),
        .outcomes = upload_watched(fixture, "outcomes", std::vector<Outcome>(count, {kStale, kStale, kStale}))};
    return [args](Ops& ops) { ops.finish_step(args); };
  };
  return {.name = "finish_step/" + shape_name(shape), .set_up = set_up};
}

}  // namespace moat::probe
