#pragma once

#include "base/numbers.h"
#include "ops/batch.h"

// Paged grouped-query attention with rotary positions.
namespace moat {

// One layer's pages: [page][kv head][key, value][token in page][head_dim].
struct GqaCache {
  Bf16* data = nullptr;
  int32_t kv_heads = 0;
  int32_t head_dim = 0;  // 64 or 128

  MOAT_HOST_DEVICE int64_t page_values() const { return int64_t{kv_heads} * 2 * kPageTokens * head_dim; }
  MOAT_HOST_DEVICE Bf16* key(int32_t cache_index, int32_t kv_head) const {
    return data + cache_index / kPageTokens * page_values() +
           int64_t{kv_head * 2 * kPageTokens + cache_index % kPageTokens} * head_dim;
  }
  MOAT_HOST_DEVICE Bf16* value(int32_t cache_index, int32_t kv_head) const {
    return key(cache_index, kv_head) + int64_t{kPageTokens} * head_dim;
  }
};

// Turns the pair (d, d + head_dim / 2) by position * frequencies[d], and scales it.
struct Rope {
  const double* frequencies = nullptr;  // radians a token; fp32 angles would be off by 0.06 at a million tokens
  float magnitude = 1;
};

// Normalises each head of the key (if it has a norm), rotates it and caches it with the value. Does the same in place
// to the query, if there is one.
struct GqaStoreArgs {
  const Row* rows = nullptr;
  Matrix<Bf16> query;  // [head][head_dim]
  Matrix<const Bf16> key;
  Matrix<const Bf16> value;
  const Bf16* query_norm = nullptr;  // [head_dim]
  const Bf16* key_norm = nullptr;
  float epsilon = 0;
  Rope rope;
  GqaCache cache;
};

// softmax(q . k / sqrt(head_dim)) v over the cache, which already holds the rows' own tokens. Query head h reads
// kv head h / (heads / kv_heads). If not causal, each row sees all the rows of its sequence. Matrices hold the whole
// batch, and a call touches only the rows of `sequences`, which may have any number each.
struct GqaAttendArgs {
  Sequences sequences;
  int32_t heads = 0;
  bool causal = true;
  Matrix<const Bf16> query;
  GqaCache cache;
  PageTable page_table;
  Matrix<Bf16> out;
};

}  // namespace moat
