#include <optional>

#include "backend/cpu/cpu_ops.h"
#include "backend/cpu/logit_row.h"

namespace moat::cpu {
namespace {

// Calls visit(index, the arguments with just that row as their input) for each
// row of logits that is not padding.
template <typename Args, typename Visit>
void for_each_row(ThreadPool& pool, const Args& args, const Visit& visit) {
  pool.for_each(args.logits.rows, {.bytes = 12.0 * args.logits.rows * args.logits.cols}, [&](int32_t index) {
    if (args.rows.row(index).slot == kNone) return;
    Args one = args;
    one.rows.batch_rows += index;
    one.logits = args.logits.row_range(index, 1);
    visit(index, one);
  });
}

// Nothing for the rare row with a NaN or no finite maximum, which is left to
// the reference.
std::optional<LogitRow> ordinary_row(const Kernels& kernels, Matrix<const float> one_row) {
  const Logits logits(one_row.data, one_row.cols);
  const float max_logit = kernels.max_or_nan(logits);
  return std::isfinite(max_logit) ? std::optional(LogitRow(kernels, logits, max_logit)) : std::nullopt;
}

const Sampler& sampler_of(const LogitRows& one_row) { return one_row.samplers[one_row.row(0).slot]; }

}  // namespace

void CpuOps::adjust_logits(const AdjustLogitsArgs& args) {
  for_each_row(pool_, args, [&](int32_t index, AdjustLogitsArgs one) {
    one.out = args.out.row_range(index, 1);
    reference::adjust_logits(one);
  });
}

void CpuOps::mask_logits(const MaskLogitsArgs& args) {
  pool_.for_each(args.logits.rows, {.bytes = 8.0 * args.logits.rows * args.logits.cols}, [&](int32_t index) {
    reference::mask_logits({args.mask_of_row + index, args.masks, args.logits.row_range(index, 1)});
  });
}

void CpuOps::find_cutoffs(const FindCutoffsArgs& args) {
  note("find_cutoffs");
  for_each_row(pool_, args, [&](int32_t index, FindCutoffsArgs one) {
    one.cutoffs += index;
    if (const auto row = ordinary_row(kernels_, one.logits)) {
      *one.cutoffs = row->find_cutoff(sampler_of(one.rows));
    } else {
      reference::find_cutoffs(one);
    }
  });
}

void CpuOps::draw(const DrawArgs& args) {
  note("draw");
  for_each_row(pool_, args, [&](int32_t index, DrawArgs one) {
    if (one.cutoffs != nullptr) one.cutoffs += index;
    one.tokens = args.tokens.row_range(index, 1);
    if (const auto row = ordinary_row(kernels_, one.logits)) {
      const float min_logit = one.cutoffs != nullptr ? one.cutoffs->min_logit : -INFINITY;
      one.tokens.at(0, 0) = row->draw(sampler_of(one.rows), one.rows.row(0).position, min_logit);
    } else {
      reference::draw(one);
    }
  });
}

void CpuOps::score(const ScoreArgs& args) {
  note("score");
  for_each_row(pool_, args, [&](int32_t index, ScoreArgs one) {
    const int32_t top_count = sampler_of(one.rows).top_logprobs;
    if (top_count == kNone) return;
    one.tokens += index;
    one.scores += index;
    if (const auto row = ordinary_row(kernels_, one.logits)) {
      row->score(*one.tokens, top_count, *one.scores);
    } else {
      reference::score(one);
    }
  });
}

}  // namespace moat::cpu
