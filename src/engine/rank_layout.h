#pragma once

#include "engine/deployment.h"
#include "model/draft_model.h"
#include "model/model.h"

namespace moat {

// What lives on the device from step to step, by slot.
struct SlotTables {
  Matrix<int32_t> page_table;
  SlotProgress* progress;
  Sampler* samplers;
  Matrix<LogitBias> biases;
  Matrix<uint32_t> counts;
};

// A batch's description, at the fixed addresses that graphs need.
struct BatchBuffers {
  Sequence* sequences;
  TokenId* tokens;
  Row* rows;
};

struct StepBuffers {
  std::span<PageAssignment> page_assignments;
  BatchBuffers target;
  BatchBuffers draft;
  int32_t* row_budget;
  float* rehearsed_survival;
  Matrix<float> survival;

  int32_t* every_row;     // 0, 1, 2 and so on
  int32_t* sampled_rows;  // in a step with prefill: the stepping rows, then each chunk's last
  Matrix<Bf16> sampled_hidden;
  Matrix<float> logits;
  Matrix<float> adjusted_logits;
  int32_t* mask_of_draw;
  Matrix<uint32_t> masks;
  Cutoff* cutoffs;
  TokenId* draws;
  TokenScore* scores;
  Outcome* outcomes;

  TokenId* scored_tokens;
  TokenScore* prompt_scores;
  std::span<std::byte> scratch;
};

// Everything that a rank holds on its device.
struct RankLayout {
  RankLayout(const Deployment& deployment, const Capacity& capacity, Arenas& arenas);

  Placement placement;
  Capacity capacity;
  std::unique_ptr<const Model> model;
  std::optional<DraftModel> draft;
  SlotTables slots;
  StepBuffers step;
};

// The largest matrix that its ranks exchange.
int64_t max_collective_bytes(const Deployment& deployment, const RankLayout& layout);

}  // namespace moat
