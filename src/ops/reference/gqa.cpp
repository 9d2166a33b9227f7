#include <algorithm>

#include "ops/reference/reference.h"
#include "ops/reference/vectors.h"

namespace moat::reference {
namespace {

Vector rotated(const GqaStoreArgs& args, const Bf16* head, const Bf16* norm, int32_t position) {
  Vector values = widen(head, args.cache.head_dim);
  if (norm != nullptr) values = normalized(values, norm, args.epsilon);
  const int32_t half = args.cache.head_dim / 2;
  for (int32_t i = 0; i < half; ++i) {
    const double angle = position * args.rope.frequencies[i];
    const double first = values[i] * args.rope.magnitude;
    const double second = values[i + half] * args.rope.magnitude;
    values[i] = first * std::cos(angle) - second * std::sin(angle);
    values[i + half] = second * std::cos(angle) + first * std::sin(angle);
  }
  return values;
}

void attend_head(const GqaAttendArgs& args, const int32_t* pages, int32_t visible, int32_t row, int32_t head) {
  const int32_t dim = args.cache.head_dim;
  const int32_t kv_head = head / (args.heads / args.cache.kv_heads);
  const Vector query = widen(&args.query.at(row, head * dim), dim);
  Vector shares(visible);
  for (int32_t position = 0; position < visible; ++position) {
    shares[position] = dot(query, args.cache.key(cache_index(pages, position), kv_head)) / std::sqrt(dim);
  }
  softmax(shares);
  Vector sum(dim);
  for (int32_t position = 0; position < visible; ++position) {
    add_scaled(shares[position], widen(args.cache.value(cache_index(pages, position), kv_head), dim), sum);
  }
  store(sum, &args.out.at(row, head * dim));
}

}  // namespace

void gqa_store(const GqaStoreArgs& args) {
  const int32_t dim = args.cache.head_dim;
  for (int32_t row = 0; row < args.key.rows; ++row) {
    const Row& place = args.rows[row];
    if (place.slot == kNone) continue;
    for (int32_t head = 0; head < args.cache.kv_heads; ++head) {
      store(rotated(args, &args.key.at(row, head * dim), args.key_norm, place.position),
            args.cache.key(place.cache_index, head));
      std::copy_n(&args.value.at(row, head * dim), dim, args.cache.value(place.cache_index, head));
    }
    for (int32_t column = 0; args.query && column < args.query.cols; column += dim) {
      Bf16* head = &args.query.at(row, column);
      store(rotated(args, head, args.query_norm, place.position), head);
    }
  }
}

void gqa_attend(const GqaAttendArgs& args) {
  for (const Sequence& sequence : entries(args.sequences)) {
    for (int32_t i = 0; i < sequence.rows; ++i) {
      const int32_t visible = sequence.context + (args.causal ? i + 1 : sequence.rows);
      for (int32_t head = 0; head < args.heads; ++head) {
        attend_head(args, args.page_table.row(sequence.slot), visible, sequence.first_row + i, head);
      }
    }
  }
}

}  // namespace moat::reference
