#include <algorithm>
#include <tuple>

#include "base/random.h"
#include "ops/reference/reference.h"
#include "ops/reference/vectors.h"

namespace moat::reference {
namespace {

void estimate_survival(const PlaceProposalsArgs& args, int32_t sequence) {
  float product = 1;
  for (int32_t j = 0; j < args.proposals.cols; ++j) {
    if (args.rehearsed_survival != nullptr) {
      product = args.rehearsed_survival[j];
    } else {
      const float chance = sigmoid(args.confidence.at(sequence, j) + args.confidence_bias);
      product *= std::isnan(chance) ? 0 : chance;
    }
    args.survival.at(sequence, j) = product;
  }
}

int32_t count_accepted(const FinishStepArgs& args, const Sequence& sequence) {
  const float luck = random_uniform(noise_key(~args.samplers[sequence.slot].seed, sequence.context), 0);
  const auto is_accepted = [&](int32_t j) {
    if (args.rehearsed_survival != nullptr) return luck < args.rehearsed_survival[j];
    return args.tokens[sequence.first_row + j + 1] == args.draws[sequence.first_row + j];
  };
  int32_t accepted = 0;
  while (accepted < sequence.rows - 1 && is_accepted(accepted)) ++accepted;
  return accepted;
}

void finish_sequence(const FinishStepArgs& args, int32_t index) {
  const Sequence& sequence = args.sequences[index];
  const bool steps = index < args.stepping;
  const int32_t accepted = steps ? count_accepted(args, sequence) : 0;

  Outcome outcome{.first_draw = steps ? sequence.first_row : args.first_prefill_draw + index - args.stepping,
                  .proposed = steps ? sequence.rows - 1 : 0};
  const std::span draws(args.draws + outcome.first_draw, accepted + 1);
  if (std::ranges::count(draws, kNone) == 0) outcome.token_count = accepted + 1;
  for (int32_t j = 0; j < accepted; ++j) outcome.tokens[j] = args.tokens[sequence.first_row + j + 1];
  outcome.tokens[accepted] = draws.back();
  args.outcomes[index] = outcome;

  args.progress[sequence.slot] = {.length = sequence.context + (steps ? accepted + 1 : sequence.rows),
                                  .last_token = draws.back() == kNone ? 0 : draws.back(),
                                  .replay_rows = accepted};
  if (sequence.emits != 0 && args.samplers[sequence.slot].has_penalties()) {
    for (int32_t j = 0; j < outcome.token_count; ++j) ++args.counts.at(sequence.slot, outcome.tokens[j]);
  }
}

}  // namespace

void assign_pages(const AssignPagesArgs& args) {
  for (const PageAssignment& assignment : std::span(args.assignments, args.count)) {
    args.page_table.at(assignment.slot, assignment.index) = assignment.page;
  }
}

void begin_step(const BeginStepArgs& args) {
  int32_t owned_rows = 0;
  for (int32_t index = 0; index < args.sequence_count; ++index) {
    Sequence& sequence = args.sequences[index];
    if (sequence.slot == kNone) continue;
    const bool steps = index < args.stepping;
    if (steps) {
      const SlotProgress& progress = args.progress[sequence.slot];
      sequence.context = progress.length;
      sequence.replay_rows = progress.replay_rows;
      args.tokens[sequence.first_row] = progress.last_token;
    }
    for (int32_t i = 0; i < sequence.rows; ++i) {
      const int32_t position = sequence.context + i;
      args.rows[sequence.first_row + i] = {.slot = sequence.slot,
                                           .position = position,
                                           .proposals = steps ? i : 0,
                                           .cache_index = cache_index(args.page_table.row(sequence.slot), position)};
    }
    owned_rows += sequence.rows;
  }
  std::fill(args.rows + owned_rows, args.rows + args.row_count, Row{});
  std::fill(args.tokens + owned_rows, args.tokens + args.row_count, 0);
}

void place_proposals(const PlaceProposalsArgs& args) {
  const std::span sequences(args.sequences, args.proposals.rows);
  std::vector<std::tuple<float, int32_t, int32_t>> candidates;  // the chance, negated; the proposal; its sequence
  int32_t spare_rows = *args.row_budget;
  for (int32_t index = 0; index < std::ssize(sequences); ++index) {
    Sequence& sequence = sequences[index];
    if (sequence.slot == kNone) continue;
    estimate_survival(args, index);
    for (int32_t j = 0; j < sequence.rows - 1; ++j) candidates.emplace_back(-args.survival.at(index, j), j, index);
    sequence.rows = 1;
    --spare_rows;
  }
  std::ranges::sort(candidates);
  for (int32_t i = 0; i < spare_rows; ++i) ++sequences[std::get<2>(candidates.at(i))].rows;

  int32_t next_row = 0;
  for (int32_t index = 0; index < std::ssize(sequences); ++index) {
    Sequence& sequence = sequences[index];
    sequence.first_row = next_row;
    for (int32_t j = 0; j < sequence.rows - 1; ++j) {
      const TokenId proposal = args.proposals.at(index, j);
      args.tokens[next_row + j + 1] = proposal == kNone ? 0 : proposal;
    }
    next_row += sequence.rows;
  }
}

void finish_step(const FinishStepArgs& args) {
  for (int32_t index = 0; index < args.sequence_count; ++index) {
    if (args.sequences[index].slot != kNone) finish_sequence(args, index);
  }
}

}  // namespace moat::reference
