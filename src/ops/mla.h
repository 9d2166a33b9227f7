#pragma once

#include "base/numbers.h"
#include "ops/batch.h"

// Multi-head latent attention. The cache holds a latent and a shared key for each token, for all heads.
// Few rows attend in absorbed form, straight from the cache: mla_absorb, mla_attend, mla_output.
// Many rows attend to expanded slices of the context: mla_gather, linear and mla_attend_slice for each.
namespace moat {

inline constexpr int kMlaLatentDim = 512;
inline constexpr int kMlaSharedDim = 64;
inline constexpr int kMlaCacheDim = kMlaLatentDim + kMlaSharedDim;
inline constexpr int kMlaHeadDim = 128;  // of a head's own key, and of its value
inline constexpr int kMlaQueryDim = kMlaHeadDim + kMlaSharedDim;
inline constexpr float kMlaScoreScale = 0.07216878364870323F;  // 1 / sqrt(kMlaQueryDim)
inline constexpr float kMlaNormEpsilon = 1e-6F;

// Expanding a cached token costs as much as about 170 absorbed rows.
inline constexpr int kMlaMaxAbsorbedRows = 128;

enum class CacheType : int32_t { kBf16, kE4m3 };

MOAT_HOST_DEVICE constexpr int64_t mla_token_bytes(CacheType type) {
  return type == CacheType::kBf16 ? 2 * kMlaCacheDim : kMlaCacheDim;
}

// One layer's pages: [cache index][latent, shared key]. FP8 values are not scaled.
struct MlaCache {
  std::byte* data = nullptr;
  CacheType type = CacheType::kBf16;
  int32_t pages = 0;
};

// Caches [N_latent_norm(latent), shared key] for each row. If there is a low-rank `query`, normalises it in place.
struct MlaStoreArgs {
  const Row* rows = nullptr;
  Matrix<const Bf16> key_value;  // kMlaCacheDim columns
  const Bf16* latent_norm = nullptr;
  Matrix<Bf16> query;
  const Bf16* query_norm = nullptr;
  MlaCache cache;
};

// out[head] = [key_weight[head]^T own part, shared part].
struct MlaAbsorbArgs {
  int32_t heads = 0;
  Matrix<const Bf16> query;         // [head][own part, shared part]
  const Bf16* expansion = nullptr;  // [head][key, value][kMlaHeadDim][kMlaLatentDim]
  Matrix<Bf16> out;                 // [head][kMlaCacheDim]
};

// Causal attention of absorbed queries over the cache, which already holds their own tokens. Matrices hold the whole
// batch, and a call touches only the rows of `sequences`, which have at most kMlaMaxAbsorbedRows each.
struct MlaAttendArgs {
  Sequences sequences;
  int32_t first_row = 0;  // the rows of these sequences lie in [first_row, first_row + rows)
  int32_t rows = 0;
  int32_t heads = 0;
  Matrix<const Bf16> query;  // [head][kMlaCacheDim]
  MlaCache cache;
  PageTable page_table;
  Matrix<Bf16> out;           // [head][kMlaLatentDim]
  Matrix<float> log_sum_exp;  // [head]: natural log, of the scaled scores
};

// out[head] = value_weight[head] latent[head] * sigmoid(gate[head]).
struct MlaOutputArgs {
  int32_t heads = 0;
  Matrix<const Bf16> latent;
  const Bf16* expansion = nullptr;
  Matrix<const Bf16> gate;  // optional
  Matrix<Bf16> out;         // [head][kMlaHeadDim]
};

// Copies consecutive tokens of one sequence out of the cache.
struct MlaGatherArgs {
  MlaCache cache;
  const int32_t* pages = nullptr;  // the sequence's row of the page table
  int32_t first_position = 0;
  Matrix<Bf16> out;  // kMlaCacheDim columns
};

// Causal attention of one sequence's consecutive rows over one slice of its context. Slices come in order, and the
// first starts at position 0. Each but the last leaves its result so far in `partial` and `log_sum_exp`, for the next
// to merge; the last writes `out`. Early rows may see nothing of a later slice.
struct MlaAttendSliceArgs {
  int32_t heads = 0;
  Matrix<const Bf16> query;       // [head][own part, shared part]
  int32_t query_position = 0;     // of the first row
  Matrix<const Bf16> key_value;   // [head][key, value]
  Matrix<const Bf16> shared_key;  // kMlaSharedDim columns
  int32_t key_position = 0;       // of the slice's first token
  Matrix<float> partial;          // [head][kMlaHeadDim], normalised
  Matrix<float> log_sum_exp;      // [head]
  Matrix<const Bf16> gate;        // optional: `out` is multiplied by its sigmoid
  Matrix<Bf16> out;               // [head][kMlaHeadDim]

  MOAT_HOST_DEVICE bool is_first() const { return key_position == 0; }
  MOAT_HOST_DEVICE bool is_last() const { return key_position + key_value.rows >= query_position + query.rows; }
};

}  // namespace moat
