#include <algorithm>

#include "ops/reference/reference.h"
#include "ops/reference/vectors.h"

namespace moat::reference {
namespace {

constexpr int64_t kExpansionValues = int64_t{kMlaHeadDim} * kMlaLatentDim;

std::byte* token_address(const MlaCache& cache, int32_t index) {
  return cache.data + index * mla_token_bytes(cache.type);
}

Vector read_token(const MlaCache& cache, int32_t index) {
  const std::byte* token = token_address(cache, index);
  return cache.type == CacheType::kBf16 ? widen(reinterpret_cast<const Bf16*>(token), kMlaCacheDim)
                                        : widen(reinterpret_cast<const E4m3*>(token), kMlaCacheDim);
}

void write_token(const MlaCache& cache, int32_t index, const Vector& values) {
  std::byte* token = token_address(cache, index);
  if (cache.type == CacheType::kBf16) {
    store(values, reinterpret_cast<Bf16*>(token));
  } else {
    std::ranges::transform(values, reinterpret_cast<E4m3*>(token),
                           [](double value) { return to_e4m3(static_cast<float>(value)); });
  }
}

void store_gated(Vector values, Matrix<const Bf16> gate, Matrix<Bf16> out, int32_t row, int32_t head) {
  for (int i = 0; gate && i < kMlaHeadDim; ++i) values[i] *= logistic(to_float(gate.at(row, head * kMlaHeadDim + i)));
  store(values, &out.at(row, head * kMlaHeadDim));
}

void attend_row(const MlaAttendArgs& args, int32_t row, std::span<const Vector> tokens) {
  for (int32_t head = 0; head < args.heads; ++head) {
    const Vector query = widen(&args.query.at(row, head * kMlaCacheDim), kMlaCacheDim);
    Vector shares;
    for (const Vector& token : tokens) shares.push_back(dot(query, token) * kMlaScoreScale);
    const double log_sum_exp = softmax(shares);
    Vector sum(kMlaLatentDim);
    for (size_t i = 0; i < tokens.size(); ++i) add_scaled(shares[i], tokens[i], sum);
    store(sum, &args.out.at(row, head * kMlaLatentDim));
    if (args.log_sum_exp) args.log_sum_exp.at(row, head) = static_cast<float>(log_sum_exp);
  }
}

// The earlier slices act as one more token, whose score is their log-sum-exp and whose value is their result.
void attend_slice_head(const MlaAttendSliceArgs& args, int32_t row, int32_t head) {
  const int32_t visible = std::clamp(args.query_position + row + 1 - args.key_position, 0, args.key_value.rows);
  const Vector own_query = widen(&args.query.at(row, head * kMlaQueryDim), kMlaHeadDim);
  const Vector shared_query = widen(&args.query.at(row, head * kMlaQueryDim + kMlaHeadDim), kMlaSharedDim);
  const int32_t key_column = head * 2 * kMlaHeadDim;

  Vector shares;
  for (int32_t token = 0; token < visible; ++token) {
    shares.push_back(kMlaScoreScale * (dot(own_query, &args.key_value.at(token, key_column)) +
                                       dot(shared_query, args.shared_key.row(token))));
  }
  if (!args.is_first()) shares.push_back(args.log_sum_exp.at(row, head));
  const double log_sum_exp = softmax(shares);

  Vector sum(kMlaHeadDim);
  for (int32_t token = 0; token < visible; ++token) {
    add_scaled(shares[token], widen(&args.key_value.at(token, key_column + kMlaHeadDim), kMlaHeadDim), sum);
  }
  if (!args.is_first()) add_scaled(shares.back(), widen(&args.partial.at(row, head * kMlaHeadDim), kMlaHeadDim), sum);

  if (args.is_last()) {
    store_gated(sum, args.gate, args.out, row, head);
  } else {
    std::ranges::copy(sum, &args.partial.at(row, head * kMlaHeadDim));
    args.log_sum_exp.at(row, head) = static_cast<float>(log_sum_exp);
  }
}

}  // namespace

void mla_store(const MlaStoreArgs& args) {
  for (int32_t row = 0; row < args.key_value.rows; ++row) {
    if (args.rows[row].slot == kNone) continue;
    const Bf16* input = args.key_value.row(row);
    Vector token = normalized(widen(input, kMlaLatentDim), args.latent_norm, kMlaNormEpsilon);
    for (int i = kMlaLatentDim; i < kMlaCacheDim; ++i) token.push_back(to_float(input[i]));
    write_token(args.cache, args.rows[row].cache_index, token);
    if (args.query) {
      Bf16* query = args.query.row(row);
      store(normalized(widen(query, args.query.cols), args.query_norm, kMlaNormEpsilon), query);
    }
  }
}

void mla_absorb(const MlaAbsorbArgs& args) {
  for (int32_t row = 0; row < args.query.rows; ++row) {
    for (int32_t head = 0; head < args.heads; ++head) {
      const Bf16* query = &args.query.at(row, head * kMlaQueryDim);
      const Bf16* key_weight = args.expansion + 2 * head * kExpansionValues;
      Vector sum(kMlaLatentDim);
      for (int i = 0; i < kMlaHeadDim; ++i) {
        add_scaled(to_float(query[i]), widen(key_weight + i * kMlaLatentDim, kMlaLatentDim), sum);
      }
      Bf16* out = &args.out.at(row, head * kMlaCacheDim);
      store(sum, out);
      std::copy_n(query + kMlaHeadDim, kMlaSharedDim, out + kMlaLatentDim);
    }
  }
}

void mla_attend(const MlaAttendArgs& args) {
  for (const Sequence& sequence : entries(args.sequences)) {
    if (sequence.slot == kNone) continue;
    std::vector<Vector> tokens;
    for (int32_t position = 0; position < sequence.context + sequence.rows; ++position) {
      tokens.push_back(read_token(args.cache, cache_index(args.page_table.row(sequence.slot), position)));
      if (position >= sequence.context) attend_row(args, sequence.first_row + position - sequence.context, tokens);
    }
  }
}

void mla_output(const MlaOutputArgs& args) {
  for (int32_t row = 0; row < args.latent.rows; ++row) {
    for (int32_t head = 0; head < args.heads; ++head) {
      const Vector latent = widen(&args.latent.at(row, head * kMlaLatentDim), kMlaLatentDim);
      const Bf16* value_weight = args.expansion + (2 * head + 1) * kExpansionValues;
      Vector values(kMlaHeadDim);
      for (int i = 0; i < kMlaHeadDim; ++i) values[i] = dot(latent, value_weight + i * kMlaLatentDim);
      store_gated(values, args.gate, args.out, row, head);
    }
  }
}

void mla_gather(const MlaGatherArgs& args) {
  for (int32_t row = 0; row < args.out.rows; ++row) {
    store(read_token(args.cache, cache_index(args.pages, args.first_position + row)), args.out.row(row));
  }
}

void mla_attend_slice(const MlaAttendSliceArgs& args) {
  for (int32_t row = 0; row < args.query.rows; ++row) {
    for (int32_t head = 0; head < args.heads; ++head) attend_slice_head(args, row, head);
  }
}

}  // namespace moat::reference
