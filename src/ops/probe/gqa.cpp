#include "ops/probe/gqa.h"

#include <fmt/core.h>

#include "ops/probe/fixture.h"

namespace moat::probe {
namespace {

// A batch and its pages.
struct Pool {
  Pool(Fixture& fixture, const GqaShape& shape)
      : cache{nullptr, shape.kv_heads, shape.head_dim}, batch(fixture, shape.batch, 2 * cache.page_values()) {
    cache.data = fixture.untouched<Bf16>((batch.first_page + batch.pages) * cache.page_values());
  }

  // A row for each key and each value.
  Matrix<Bf16> own_heads() const {
    return dense_matrix(cache.key(batch.first_page * kPageTokens, 0), batch.pages * cache.kv_heads * 2 * kPageTokens,
                        cache.head_dim);
  }

  GqaCache cache;
  Batch batch;
};

std::string shape_name(const GqaShape& shape) {
  return fmt::format("{}on{}heads_of{}_{}", shape.heads, shape.kv_heads, shape.head_dim, shape.batch.name());
}

}  // namespace

Case gqa_store_case(const GqaShape& shape, bool normed) {
  const auto set_up = [=](Fixture& fixture) -> Run {
    Pool pool(fixture, shape);
    const Matrix<Bf16> heads = fixture.watch("cache", pool.own_heads(), bf16_tolerance(normed ? 1 : 0));
    fixture.poison(heads.data, heads.rows * heads.stride);
    for (size_t i = 1; i < pool.batch.rows.size(); i += 2) pool.batch.rows[i].position += 1'000'000;
    std::vector<double> frequencies(shape.head_dim / 2);
    for (int32_t i = 0; i < shape.head_dim / 2; ++i) frequencies[i] = std::pow(1e5, -2.0 * i / shape.head_dim);

    const auto input = [&](int32_t count) {
      return fixture.input(shape.batch.all_rows(), count * shape.head_dim, {}, shape.batch.padding);
    };
    const auto norm = [&] { return normed ? fixture.weights(1, shape.head_dim, kNormWeights).data : nullptr; };
    const GqaStoreArgs args{.rows = fixture.upload(pool.batch.rows),
                            .query = shape.heads > 0 ? input(shape.heads) : Matrix<Bf16>{},
                            .key = input(shape.kv_heads),
                            .value = input(shape.kv_heads),
                            .query_norm = norm(),
                            .key_norm = norm(),
                            .epsilon = 1e-6F,
                            .rope = {fixture.upload(frequencies), 1.25F},
                            .cache = pool.cache};
    if (args.query) fixture.watch_with_margins("query", args.query, bf16_tolerance(normed ? 1 : 0));
    return [args](Ops& ops) { ops.gqa_store(args); };
  };
  return {.name = fmt::format("gqa_store/{}{}", shape_name(shape), normed ? "_normed" : ""),
          .bytes = 4.0 * shape.batch.own_rows() * (shape.heads + 2 * shape.kv_heads) * shape.head_dim,
          .set_up = set_up};
}

Case gqa_attend_case(const GqaShape& shape, bool causal) {
  const int32_t width = shape.heads * shape.head_dim;
  const auto set_up = [=](Fixture& fixture) -> Run {
    const Pool pool(fixture, shape);
    fixture.randomize(pool.own_heads());
    for (const Batch::Gap& gap : pool.batch.gaps) {
      for (int32_t head = 0; head < shape.kv_heads; ++head) {
        fixture.poison(pool.cache.key(gap.cache_index, head), gap.tokens * shape.head_dim);
        fixture.poison(pool.cache.value(gap.cache_index, head), gap.tokens * shape.head_dim);
      }
    }
    const int32_t rows = shape.batch.all_rows();
    const GqaAttendArgs args{.sequences = pool.batch.upload_sequences(fixture),
                             .heads = shape.heads,
                             .causal = causal,
                             .query = fixture.input(rows, width, {-6, 6}, shape.batch.padding),
                             .cache = pool.cache,
                             .page_table = pool.batch.upload_page_table(fixture),
                             .out = fixture.output("out", rows, width, bf16_tolerance(4).in_groups_of(shape.head_dim))};
    return [args](Ops& ops) { ops.gqa_attend(args); };
  };
  return {.name = fmt::format("gqa_attend/{}{}", shape_name(shape), causal ? "" : "_not_causal"),
          .bytes = 4 * shape.batch.tokens() * shape.kv_heads * shape.head_dim + 4.0 * shape.batch.own_rows() * width,
          .flops = 4 * shape.batch.causal_pairs() * width,
          .set_up = set_up};
}

}  // namespace moat::probe
