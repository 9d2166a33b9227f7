#include "ops/probe/sampling.h"

#include <fmt/core.h>

#include "ops/probe/cutoff_check.h"
#include "ops/probe/fixture.h"

namespace moat::probe {
namespace {

constexpr int32_t kDistinctRows = 15;
constexpr int32_t kNonFiniteKinds = 5;
constexpr int32_t kRowsScoredInFull = 32;

std::vector<Sampler> every_filter() {
  return {{.temperature = 0.8F, .top_k = 50, .top_p = 0.9F},
          {.temperature = 0},
          {.top_p = 0.95F},
          {},
          {.temperature = 1.3F, .top_k = 5},
          {.min_p = 0.05F},
          {.temperature = 2, .top_k = 2000, .top_p = 0.97F, .min_p = 0.01F},
          {.top_k = 1},
          {.temperature = 1e-5F, .top_p = 0.5F},
          {.temperature = 0.6F, .top_p = 1e-6F},
          {.temperature = 1.5F, .top_k = std::numeric_limits<int32_t>::max()},
          {.temperature = 100, .top_p = 0.6F},
          {.min_p = 1},
          {.temperature = 0.7F, .top_k = 2},
          {.temperature = 1.7F, .top_p = 0.999F},
          {.top_k = 300, .min_p = 0.2F}};
}

std::vector<float> make_logits(Fixture& fixture, const SamplingShape& shape, int32_t row) {
  std::vector<float> logits(shape.vocabulary);
  if (shape.logits == LogitKind::kTied) {
    constexpr float kLevels[] = {0.0F, -0.0F, -1.5F, -kInfinity, -4, -4, -1.5F, 2.25F};
    const int32_t levels = 1 + (row + 7) % 8;
    for (float& logit : logits) logit = kLevels[fixture.below(levels)];
    logits.back() = kLevels[levels == 8 ? 7 : 0];
    return logits;
  }
  const float centre = static_cast<float>(row % 3) * -20;
  for (float& logit : logits) logit = centre + 2.5F * (fixture.uniform() + fixture.uniform() + fixture.uniform());
  for (int i = 0; i < 12; ++i) logits[fixture.below(shape.vocabulary)] = centre + fixture.uniform({7, 14});
  if (row % 4 == 1) logits.back() = centre + 14;
  if (shape.logits == LogitKind::kSmooth) return logits;

  const int32_t kind = row % kNonFiniteKinds;
  if (kind >= 1 && kind <= 3) std::ranges::fill(logits, kind == 1 ? kNan : -kInfinity);
  if (kind == 0 || kind == 3) logits[fixture.below(shape.vocabulary)] = kind == 0 ? kNan : -3;
  return logits;
}

// Each row of logits has a slot of its own, until a case says otherwise.
struct Inputs {
  Inputs(Fixture& fixture, const SamplingShape& shape)
      : real_rows(shape.rows - shape.padding_rows),
        logits(fixture.blank<float>(shape.rows, round_up(shape.vocabulary, 4)).column_range(0, shape.vocabulary)),
        batch_rows(fixture.permutation(shape.rows)),
        rows(shape.rows),
        samplers(real_rows) {
    for (int32_t i = 0; i < std::min(real_rows, kDistinctRows); ++i) values.push_back(make_logits(fixture, shape, i));
    const std::vector<Sampler> turns = shape.samplers.empty() ? every_filter() : shape.samplers;
    for (int32_t i = 0; i < real_rows; ++i) {
      fixture.write(logits.row(i), values_of(i));
      rows[batch_rows[i]] = {.slot = real_rows - 1 - i, .position = fixture.below(5000)};
      Sampler& sampler = sampler_of(i) = turns[i % turns.size()];
      sampler.seed = random_bits(1, i);
      sampler.top_k = std::min(sampler.top_k, shape.vocabulary - 1);
    }
  }

  const std::vector<float>& values_of(int32_t row) const { return values[row % kDistinctRows]; }
  Sampler& sampler_of(int32_t row) { return samplers[rows[batch_rows[row]].slot]; }
  LogitRows upload_rows(Fixture& fixture) const {
    return {fixture.upload(batch_rows), fixture.upload(rows), fixture.upload(samplers)};
  }

  int32_t real_rows;
  Matrix<float> logits;
  std::vector<int32_t> batch_rows;
  std::vector<Row> rows;
  std::vector<Sampler> samplers;
  std::vector<std::vector<float>> values;
};

// Whether the row has a finite maximum and no NaN.
bool is_drawable(const SamplingShape& shape, int32_t row) {
  return shape.logits != LogitKind::kNonFinite || row % kNonFiniteKinds >= 3;
}

Case describe(std::string_view op, const SamplingShape& shape, double passes) {
  constexpr const char* kKinds[] = {"", "_tied", "_non_finite"};
  std::string name = fmt::format("{}/{}x{}{}{}", op, shape.rows, shape.vocabulary,
                                 kKinds[static_cast<int>(shape.logits)], shape.padding_rows > 0 ? "_padded" : "");
  for (const Sampler& sampler : shape.samplers) {
    name += fmt::format("_t{}k{}p{}m{}", sampler.temperature, sampler.top_k, sampler.top_p, sampler.min_p);
    if (sampler.top_logprobs != kNone) name += fmt::format("l{}", sampler.top_logprobs);
  }
  return {.name = name, .bytes = passes * 4 * shape.rows * shape.vocabulary};
}

// Joins rows into sequences with up to three proposals, and gives their slots each mix of penalties and biases.
void add_adjustments(Fixture& fixture, Inputs& inputs, AdjustLogitsArgs& args) {
  const int32_t vocabulary = inputs.logits.cols;
  const int32_t common = std::min(vocabulary, 12);  // tokens at each end, where counts, proposals and biases meet
  const auto end_token = [&](int32_t i) { return i % 2 == 0 ? i / 2 : vocabulary - 1 - i / 2; };
  const int32_t slots = ceil_div(inputs.real_rows, 2) + 1;
  const Matrix<uint32_t> counts =
      dense_matrix(fixture.poisoned<uint32_t>(int64_t{slots} * vocabulary), slots, vocabulary);
  const Matrix<LogitBias> biases =
      dense_matrix(fixture.poisoned<LogitBias>(slots * kMaxLogitBiases), slots, kMaxLogitBiases);
  std::vector<TokenId> tokens(inputs.rows.size() + 1);
  inputs.rows.assign(tokens.size(), {});
  inputs.samplers.assign(slots, {});
  for (size_t i = 0; i < inputs.batch_rows.size(); ++i) inputs.batch_rows[i] = static_cast<int32_t>(i) + 1;

  for (int32_t slot = 0, row = 1; row <= inputs.real_rows; ++slot) {
    for (int32_t i = 0; i < 4 - slot % 4 && row <= inputs.real_rows; ++i, ++row) {
      inputs.rows[row] = {.slot = slot, .position = 100 + i, .proposals = i};
      tokens[row] = end_token(fixture.below(std::min(common, 3)));
    }
    Sampler& sampler = inputs.samplers[slot];
    if (slot % 5 == 0 || slot % 5 == 2) sampler.repetition_penalty = 1.3F;
    if (slot % 5 == 0 || slot % 5 == 3) sampler.frequency_penalty = slot % 2 == 0 ? 2 : -2;
    if (slot % 5 == 0 || slot % 5 == 4) sampler.presence_penalty = 0.7F;
    if (sampler.has_penalties()) {
      std::vector<uint32_t> own(vocabulary);
      for (int32_t i = 0; i < common; ++i)
        own[end_token(i)] = fixture.below(3) | (fixture.below(2) == 0 ? kInPrompt : 0);
      fixture.write(counts.row(slot), own);
    }
    const int32_t bias_counts[] = {common / 2, std::min(vocabulary, kMaxLogitBiases), 0};
    sampler.bias_count = bias_counts[slot % 3];
    std::vector<LogitBias> own(sampler.bias_count);
    for (int32_t i = 0; i < sampler.bias_count; ++i) {
      own[i] = {end_token(i), fixture.uniform({-30, 30}), i % 4 == 3 ? 101 : 0};
    }
    fixture.write(biases.row(slot), own);
  }
  args.rows = inputs.upload_rows(fixture);
  args.tokens = fixture.upload(tokens);
  args.counts = counts;
  args.biases = biases;
}

}  // namespace

Case adjust_logits_case(const SamplingShape& shape) {
  Case made = describe("adjust_logits", shape, 2);
  made.set_up = [shape](Fixture& fixture) -> Run {
    Inputs inputs(fixture, shape);
    if (shape.logits == LogitKind::kNonFinite) fixture.write(inputs.logits.data, {kInfinity});
    AdjustLogitsArgs args{.logits = inputs.logits,
                          .out = fixture
                                     .output<float>("out", shape.rows, round_up(shape.vocabulary, 4),
                                                    {.absolute = 1e-5F, .relative = 0x1p-20F})
                                     .column_range(0, shape.vocabulary)};
    add_adjustments(fixture, inputs, args);
    return [args](Ops& ops) { ops.adjust_logits(args); };
  };
  return made;
}

Case mask_logits_case(const SamplingShape& shape) {
  Case made = describe("mask_logits", shape, 2);
  made.set_up = [shape](Fixture& fixture) -> Run {
    constexpr int32_t kMasks = 3;
    const Inputs inputs(fixture, shape);
    const int32_t words = ceil_div(shape.vocabulary, 32);
    std::vector<uint32_t> masks(static_cast<size_t>(kMasks) * words);
    for (size_t i = 0; i < masks.size(); ++i) masks[i] = static_cast<uint32_t>(random_bits(2, i));
    std::vector<int32_t> mask_of_row(shape.rows, kNone);
    for (int32_t row = 0; row < inputs.real_rows; ++row) mask_of_row[row] = (row + 2) % (kMasks + 1) - 1;
    const MaskLogitsArgs args{fixture.upload(mask_of_row), fixture.upload_matrix(masks, words),
                              fixture.watch_with_margins("logits", inputs.logits)};
    return [args](Ops& ops) { ops.mask_logits(args); };
  };
  return made;
}

Case find_cutoffs_case(const SamplingShape& shape) {
  Case made = describe("find_cutoffs", shape, 1);
  made.set_up = [shape](Fixture& fixture) -> Run {
    Inputs inputs(fixture, shape);
    const FindCutoffsArgs args{inputs.upload_rows(fixture), inputs.logits, fixture.poisoned<Cutoff>(shape.rows + 1)};
    fixture.watch_structs("padding", args.cutoffs + inputs.real_rows, shape.padding_rows + 1);
    fixture.verify([&fixture, shape, inputs, args]() mutable -> Fault {
      const std::vector<Cutoff> cutoffs = fixture.read(args.cutoffs, shape.rows);
      for (int32_t row = 0; row < inputs.real_rows; ++row) {
        if (!is_drawable(shape, row)) continue;
        if (const Fault fault = check_cutoff(inputs.values_of(row), inputs.sampler_of(row), cutoffs[row])) {
          return fmt::format("row {}: {}", row, *fault);
        }
      }
      fixture.ops().find_cutoffs(args);
      const std::vector<Cutoff> again = fixture.read(args.cutoffs, shape.rows);
      if (std::ranges::equal(std::as_bytes(std::span(cutoffs)), std::as_bytes(std::span(again)))) return std::nullopt;
      return "a second run gave other bits";
    });
    return [args](Ops& ops) { ops.find_cutoffs(args); };
  };
  return made;
}

Case draw_case(const SamplingShape& shape, bool filtered) {
  Case made = describe("draw", shape, 1);
  if (filtered) made.name += "_filtered";
  made.set_up = [=](Fixture& fixture) -> Run {
    const Inputs inputs(fixture, shape);
    const Matrix<TokenId> tokens = fixture.upload_matrix(std::vector<TokenId>(3 * (shape.rows + size_t{1}), -7), 3);
    DrawArgs args{.rows = inputs.upload_rows(fixture),
                  .logits = inputs.logits,
                  .tokens = fixture.watch("tokens", tokens).top(shape.rows).column_range(1, 1)};
    if (filtered) {
      auto* cutoffs = fixture.poisoned<Cutoff>(shape.rows);
      fixture.ops().find_cutoffs({args.rows, args.logits, cutoffs});
      args.cutoffs = cutoffs;
    }
    return [args](Ops& ops) { ops.draw(args); };
  };
  return made;
}

Case score_case(const SamplingShape& shape) {
  Case made = describe("score", shape, 1);
  made.set_up = [shape](Fixture& fixture) -> Run {
    constexpr int32_t kWanted[] = {kMaxTopLogprobs, 0, kNone, 5, 1, kMaxTopLogprobs};
    constexpr Tolerance kTolerance{.absolute = 3e-5F, .relative = 0x1p-20F};
    Inputs inputs(fixture, shape);
    auto* scores = fixture.poisoned<TokenScore>(shape.rows + 1);
    std::vector<TokenId> tokens(shape.rows);
    for (int32_t row = 0; row < inputs.real_rows; ++row) {
      int32_t& wanted = inputs.sampler_of(row).top_logprobs;
      if (shape.samplers.empty()) wanted = std::min(kWanted[row % 6], shape.vocabulary);
      tokens[row] = row % 7 == 3 ? kNone : fixture.below(shape.vocabulary);
      const bool is_defined = shape.logits != LogitKind::kNonFinite || row % kNonFiniteKinds == 4;
      if (!is_defined || (row >= kRowsScoredInFull && row + 1 < inputs.real_rows)) continue;
      const std::string name = fmt::format("score {}", row);
      fixture.watch(name, dense_matrix(&scores[row].logprob, 1, 1), kTolerance);
      if (wanted <= 0) continue;
      fixture.watch(name + " top_tokens", dense_matrix(&scores[row].top_tokens[0], 1, wanted));
      fixture.watch(name + " top_logprobs", dense_matrix(&scores[row].top_logprobs[0], 1, wanted), kTolerance);
    }
    fixture.watch_structs("padding", scores + inputs.real_rows, shape.padding_rows + 1);
    const ScoreArgs args{inputs.upload_rows(fixture), inputs.logits, fixture.upload(tokens), scores};
    return [args](Ops& ops) { ops.score(args); };
  };
  return made;
}

}  // namespace moat::probe
