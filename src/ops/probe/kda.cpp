#include "ops/probe/kda.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <numeric>
#include <utility>

#include "ops/probe/fixture.h"

namespace moat::probe {
namespace {

constexpr int32_t kDistinctStates = 13;
constexpr Range kInputs{-2, 2};
constexpr float kStateMagnitude = 0.05F;
constexpr double kHoldUpSeconds = 0.01;  // long enough to load and launch two kernels

// Chunked prefill rounds to bf16 before its norm, and to finer formats several times. A step has no need to.
constexpr int kPrefillRoundings = 4;

Range decay_biases(const KdaShape& shape) {
  if (shape.stress == KdaStress::kFastestDecay) return {30, 40};
  if (shape.stress == KdaStress::kRepeatedToken) return {-20, -15};
  // Some channels remember for thousands of tokens, and others forget at once.
  return shape.bounded ? Range{-8, 4} : Range{-10, 12};
}

KdaWeights make_weights(Fixture& fixture, const KdaShape& shape) {
  const int32_t heads = shape.heads;
  return {.conv = fixture.weights<float>(3 * heads * kKdaDim, kKdaTaps, {-0.7F, 0.7F}).data,
          .decay_weight = fixture.weights(heads * kKdaDim, kKdaDim, weights_for(kKdaDim, 0.5F)).data,
          .decay_bias = fixture.weights<float>(heads, kKdaDim, decay_biases(shape)).data,
          .a_log = fixture.weights<float>(1, heads, shape.bounded ? Range{-0.5F, 1} : Range{1, 2.8F}).data,
          .out_norm = fixture.weights<float>(1, kKdaDim, kNormWeights).data,
          .decay_bound = shape.bounded ? shape.bound : 0.0F,
          .epsilon = 1e-5F};
}

// As the parts of one projection.
void set_inputs(Fixture& fixture, KdaArgs& args, int32_t rows, int32_t padding_rows) {
  const int32_t width = args.heads * kKdaDim;
  const Matrix<Bf16> all = fixture.input(rows, 4 * width + kKdaDim + round_up(args.heads, 8), kInputs, padding_rows);
  args.qkv = all.column_range(0, 3 * width);
  args.gate = all.column_range(3 * width, width);
  args.decay_input = all.column_range(4 * width, kKdaDim);
  args.beta = all.column_range(4 * width + kKdaDim, args.heads);
}

// Without sequences, states or a log.
KdaArgs make_args(Fixture& fixture, const KdaShape& shape, int roundings) {
  const int32_t heads = shape.heads;
  const BatchShape& batch = shape.batch;
  KdaArgs args{
      .first_row = batch.first_row,
      .rows = batch.own_rows() + batch.padding,
      .heads = heads,
      .weights = make_weights(fixture, shape),
      .out = fixture.output("out", batch.all_rows(), heads * kKdaDim, bf16_tolerance(roundings).in_groups_of(kKdaDim))};
  set_inputs(fixture, args, batch.all_rows(), batch.padding);
  if (shape.stress == KdaStress::kRepeatedToken) {
    args.qkv.stride = 0;
    args.beta = fixture.input(batch.all_rows(), round_up(heads, 8), {4, 8}).column_range(0, heads);
  }
  return args;
}

void set_log(Fixture& fixture, KdaArgs& args, int32_t slots, int32_t log_rows) {
  args.log_rows = log_rows;
  if (log_rows > 0) args.log = fixture.poisoned<KdaLogEntry>(int64_t{slots} * args.heads * log_rows);
}

std::vector<KdaState> random_states(Fixture& fixture, int32_t count) {
  std::vector<KdaState> states(count);
  for (KdaState& state : states) {
    for (auto& row : state.matrix) {
      for (float& value : row) value = fixture.uniform() * kStateMagnitude;
    }
    for (auto& token : state.window) {
      for (auto& part : token) {
        for (Bf16& value : part) value = to_bf16(fixture.uniform(kInputs));
      }
    }
  }
  return states;
}

Matrix<float> matrices_of(KdaState* states, int32_t count) {
  return {&states->matrix[0][0], count, kKdaDim * kKdaDim, sizeof(KdaState) / sizeof(float)};
}

Matrix<Bf16> windows_of(KdaState* states, int32_t count) {
  return {&states->window[0][0][0], count, sizeof(KdaState::window) / sizeof(Bf16), sizeof(KdaState) / sizeof(Bf16)};
}

// Hands out a case's states, which it watches. One stays free.
class StatePool {
 public:
  StatePool(Fixture& fixture, KdaArgs& args, int32_t first, int32_t count, int roundings)
      : fixture_(fixture), heads_(args.heads), first_(first), free_(fixture.permutation(count + 1)) {
    data_ = args.states = fixture.untouched<KdaState>(int64_t{first + count + 1} * heads_);
    KdaState* own = data_ + int64_t{first} * heads_;
    const int32_t all = (count + 1) * heads_;
    fixture.poison(own, all);
    Tolerance tolerance = f32_tolerance(roundings).in_groups_of(kKdaDim);
    tolerance.absolute = tolerance.of_rms * kStateMagnitude / 4;  // a row that decays at once can be nearly zero
    fixture.watch("state", matrices_of(own, all), tolerance);
    fixture.watch("window", windows_of(own, all));
    samples_ = random_states(fixture, std::min(count * heads_, kDistinctStates));
  }

  int32_t take_poisoned() {
    const int32_t index = first_ + free_.back();
    free_.pop_back();
    return index;
  }

  int32_t take_random() {
    const int32_t index = take_poisoned();
    for (int32_t head = 0; head < heads_; ++head) {
      const KdaState& sample = samples_[uses_++ % samples_.size()];
      fixture_.device().upload(data_ + int64_t{index} * heads_ + head, std::as_bytes(std::span(&sample, 1)));
    }
    return index;
  }

 private:
  Fixture& fixture_;
  int32_t heads_;
  int32_t first_;
  std::vector<int32_t> free_;
  KdaState* data_;
  std::vector<KdaState> samples_;
  size_t uses_ = 0;
};

StatePool make_pool(Fixture& fixture, KdaArgs& args, const KdaShape& shape, int32_t extra_states, int roundings) {
  const auto count = static_cast<int32_t>(shape.batch.sequences.size());
  return {fixture, args, pool_offset(shape.batch, shape.heads * int64_t{sizeof(KdaState)}),
          count * (shape.snapshots ? 2 : 1) + extra_states, roundings};
}

// Leaves proposals in the log of every sequence.
void verify_proposals(Fixture& fixture, KdaArgs args, Batch batch, int32_t proposals) {
  args.first_row = args.rows = 0;
  for (Sequence& sequence : batch.sequences) {
    sequence = {.slot = sequence.slot,
                .first_row = args.rows,
                .rows = sequence.slot == kNone ? 0 : proposals + 1,
                .state = sequence.state};
    args.rows += sequence.rows;
  }
  args.sequences = batch.upload_sequences(fixture);
  set_inputs(fixture, args, args.rows, 0);
  args.out = fixture.blank(args.rows, args.out.cols);
  fixture.ops().kda_step(args);
}

// Takes what begin_step writes out of the entries.
BeginStepArgs unfinish_entries(Fixture& fixture, Batch batch) {
  std::vector<SlotProgress> progress(batch.slots);
  for (Sequence& sequence : batch.sequences) {
    if (sequence.slot == kNone) continue;
    progress[sequence.slot] = {std::exchange(sequence.context, 0), 0, std::exchange(sequence.replay_rows, 0)};
  }
  const auto count = static_cast<int32_t>(batch.sequences.size());
  const auto rows = static_cast<int32_t>(batch.rows.size());
  return {.sequences = fixture.upload(batch.sequences),
          .sequence_count = count,
          .stepping = count,
          .progress = fixture.upload(progress),
          .page_table = batch.upload_page_table(fixture),
          .tokens = fixture.poisoned<TokenId>(rows),
          .rows = fixture.poisoned<Row>(rows),
          .row_count = rows};
}

Case describe(std::string_view op, const KdaShape& shape) {
  const double head_rows = static_cast<double>(shape.heads) * shape.batch.own_rows();
  const auto count = std::ssize(shape.batch.sequences);
  constexpr const char* kStresses[] = {"", "_fastest_decay", "_repeated_token"};
  const std::string bound = shape.bound == KdaShape{}.bound ? "" : fmt::format("_bound{}", -shape.bound);
  return {.name = fmt::format("{}/{}heads_{}{}{}{}", op, shape.heads, shape.batch.name(),
                              shape.bounded ? bound : "_unbounded", kStresses[static_cast<int>(shape.stress)],
                              shape.snapshots ? "_snapshots" : ""),
          .bytes = 2.0 * sizeof(KdaState) * shape.heads * static_cast<double>(count) + head_rows * 10 * kKdaDim,
          .flops = head_rows * 9 * kKdaDim * kKdaDim,
          .scratch_bytes = kda_scratch_bytes(shape.heads, shape.batch.all_rows(), count + shape.batch.padding)};
}

// The steps that take each sequence through its rows. Sequences that have finished become padding.
std::vector<KdaArgs> plan_steps(Fixture& fixture, KdaArgs args, const KdaReplayShape& shape, int32_t max_proposals) {
  std::vector<KdaArgs> steps;
  std::vector<Sequence> next(shape.sequences);
  const auto is_finished = [&](const Sequence& sequence) { return sequence.context == shape.tokens; };
  while (!std::ranges::all_of(next, is_finished)) {
    std::vector<Sequence> batch;
    for (int32_t i = 0; i < shape.sequences; ++i) {
      if (is_finished(next[i])) continue;
      const int32_t position = next[i].context;
      // The last token is a first row, so that nothing is left in the log. Rejected proposals are later tokens.
      const int32_t proposals = std::clamp(shape.tokens - position - 2, 0, fixture.below(max_proposals + 1));
      batch.push_back({.slot = i,
                       .first_row = i * shape.tokens + position,
                       .rows = proposals + 1,
                       .context = position,
                       .replay_rows = next[i].replay_rows,
                       .state = i});
      next[i].replay_rows = fixture.below(proposals + 1);
      next[i].context += next[i].replay_rows + 1;
    }
    batch.resize(shape.sequences);
    args.sequences = {fixture.upload(batch), shape.sequences, std::ranges::max(batch, {}, &Sequence::rows).rows};
    steps.push_back(args);
  }
  return steps;
}

}  // namespace

Case kda_step_case(const KdaShape& shape, int32_t replay_rows) {
  Case made = describe("kda_step", shape);
  if (replay_rows > 0) made.name += fmt::format("_replay{}", replay_rows);
  if (shape.late_entries) made.name += "_late_entries";
  made.set_up = [=](Fixture& fixture) -> Run {
    Batch batch(fixture, shape.batch, kGiB);
    KdaArgs args = make_args(fixture, shape, 0);
    StatePool pool = make_pool(fixture, args, shape, 0, 0);
    for (int32_t i = 0; i < std::ssize(shape.batch.sequences); ++i) {
      Sequence& sequence = batch.sequences[i];
      sequence.state = pool.take_random();
      sequence.replay_rows = replay_rows - i % (replay_rows + 1);
      sequence.context += sequence.replay_rows + 1;
      if (!shape.snapshots) continue;
      // From the token that the last step committed to the first proposal, of which neither is due.
      sequence.snapshot_state = pool.take_poisoned();
      sequence.snapshot_at = sequence.context - sequence.replay_rows + (i / 2 + 1) % (sequence.replay_rows + 3);
    }
    args.sequences = batch.upload_sequences(fixture);
    set_log(fixture, args, batch.slots, std::max(replay_rows, args.sequences.max_rows - 1));
    if (replay_rows > 0) verify_proposals(fixture, args, batch, replay_rows);
    if (!shape.late_entries) return [args](Ops& ops) { ops.kda_step(args); };
    const BeginStepArgs begin = unfinish_entries(fixture, batch);
    args.sequences.entries = begin.sequences;
    return [begin, args](Ops& ops) {
      ops.fake_collective({.seconds = kHoldUpSeconds});
      ops.begin_step(begin);
      ops.kda_step(args);
    };
  };
  return made;
}

Case kda_prefill_case(const KdaShape& shape) {
  Case made = describe("kda_prefill", shape);
  made.set_up = [shape](Fixture& fixture) -> Run {
    const auto count = static_cast<int32_t>(shape.batch.sequences.size());
    Batch batch(fixture, shape.batch, kGiB);
    KdaArgs args = make_args(fixture, shape, kPrefillRoundings);
    StatePool pool = make_pool(fixture, args, shape, count / 2, kPrefillRoundings);
    for (int32_t i = 0; i < count; ++i) {
      Sequence& sequence = batch.sequences[i];
      if (sequence.context > 0) sequence.initial_state = pool.take_random();
      sequence.state = sequence.context > 0 && i % 2 == 0 ? sequence.initial_state : pool.take_poisoned();
      if (!shape.snapshots) continue;
      const int32_t pages = sequence.rows / kPageTokens;
      const int32_t places[] = {pages > 0 ? (1 + fixture.below(pages)) * kPageTokens : sequence.rows, sequence.rows,
                                (pages + 1) * kPageTokens};
      sequence.snapshot_state = pool.take_poisoned();
      sequence.snapshot_at = sequence.context + places[i % 3];
    }
    args.sequences = batch.upload_sequences(fixture);
    return [args](Ops& ops) { ops.kda_prefill(args); };
  };
  return made;
}

Case kda_chunking_case(int32_t heads, const std::vector<int32_t>& chunks, bool bounded) {
  const KdaShape shape{heads, uniform_batch(1, 0, std::accumulate(chunks.begin(), chunks.end(), 1)), bounded};
  Case made = describe("kda_prefill", shape);
  made.name += fmt::format("_in_chunks_{}", fmt::join(chunks, "+"));
  made.set_up = [=](Fixture& fixture) -> Run {
    KdaArgs args = make_args(fixture, shape, kPrefillRoundings);
    const int32_t state = make_pool(fixture, args, shape, 0, kPrefillRoundings).take_random();
    args.rows = 0;
    const auto advance = [&](int32_t rows) {
      args.first_row += std::exchange(args.rows, rows);
      const Sequence sequence{.slot = 0,
                              .first_row = args.first_row,
                              .rows = rows,
                              .context = args.first_row + 7,
                              .state = state,
                              .initial_state = state};
      args.sequences = {fixture.upload(std::vector{sequence}), 1, rows};
      return args;
    };
    std::vector<KdaArgs> prefills(chunks.size());
    for (size_t i = 0; i < chunks.size(); ++i) prefills[i] = advance(chunks[i]);
    return [prefills, step = advance(1)](Ops& ops) {
      for (const KdaArgs& prefill : prefills) ops.kda_prefill(prefill);
      ops.kda_step(step);
    };
  };
  return made;
}

Case kda_replay_case(const KdaReplayShape& shape) {
  const KdaShape whole{shape.heads, uniform_batch(shape.sequences, 0, shape.tokens), shape.bounded};
  Case made = describe("kda_step", whole);
  made.name += fmt::format("_replays_of_{}_match_plain_steps", shape.max_proposals);
  made.set_up = [shape, whole](Fixture& fixture) -> Run {
    const int32_t count = shape.sequences * shape.heads;
    const std::vector<KdaState> initial = random_states(fixture, count);
    KdaArgs verifying = make_args(fixture, whole, 0);
    KdaArgs plain = verifying;
    plain.states = fixture.upload(initial);
    plain.out = fixture.blank(plain.out.rows, plain.out.cols);
    verifying.states = fixture.upload(initial);
    set_log(fixture, verifying, shape.sequences, shape.max_proposals);

    fixture.verify_same_bits("replayed out", verifying.out, plain.out);
    fixture.verify_same_bits("replayed state", matrices_of(verifying.states, count), matrices_of(plain.states, count));
    fixture.verify_same_bits("replayed window", windows_of(verifying.states, count), windows_of(plain.states, count));
    std::vector<KdaArgs> steps = plan_steps(fixture, plain, shape, 0);
    for (const KdaArgs& step : plan_steps(fixture, verifying, shape, shape.max_proposals)) steps.push_back(step);
    return [steps](Ops& ops) {
      for (const KdaArgs& step : steps) ops.kda_step(step);
    };
  };
  return made;
}

}  // namespace moat::probe
