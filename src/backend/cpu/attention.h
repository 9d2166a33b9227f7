#pragma once

#include "backend/cpu/arena.h"
#include "backend/cpu/cpu_ops.h"

// One walk serves every form of attention: a group of queries goes through its
// keys a page at a time, with a running softmax. When there are too few groups
// for the threads, long contexts are split and merged.
namespace moat::cpu {

// The queries of one sequence that read the same keys, numbered by row and then
// by head.
struct QuerySet {
  int32_t sequence = 0;
  int32_t key_head = 0;
  int32_t queries = 0;
};

struct Query {
  const Bf16* values = nullptr;
  int32_t visible_tokens = 0;  // no fewer than the query before it
};

struct KeyPage {
  Matrix<const Bf16> keys;
  Matrix<const Bf16> values;
};

class AttentionForm {
 public:
  AttentionForm(int32_t key_width, int32_t value_width, float score_scale)
      : key_dim(key_width), value_dim(value_width), scale(score_scale) {}
  virtual ~AttentionForm() = default;

  virtual int32_t set_count() const = 0;
  virtual QuerySet set(int32_t index) const = 0;
  virtual Query query(const QuerySet& set, int32_t index) const = 0;
  // `first` is a multiple of kPageTokens. `room` holds a page of keys, for a
  // form that must assemble them.
  virtual KeyPage page(const QuerySet& set, int32_t first, int32_t tokens, Bf16* room) const = 0;
  // A query that sees nothing has zeros, and a log-sum-exp of minus infinity.
  // The form may change `result`.
  virtual void finish(const QuerySet& set, int32_t index, float* result, float log_sum_exp) const = 0;

  const int32_t key_dim;    // at most kMlaCacheDim
  const int32_t value_dim;  // at most kMlaLatentDim
  const float scale;
};

void attend(const Kernels& kernels, ThreadPool& pool, const AttentionForm& form, Arena arena);

// Merges the result of attention over other tokens into `result`, and returns
// the log-sum-exp of both.
float merge_attention(std::span<float> result, float log_sum_exp, const float* other, float other_log_sum_exp);

}  // namespace moat::cpu
