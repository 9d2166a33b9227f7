#include "ops/probe/mla.h"

#include <fmt/core.h>

#include "ops/probe/fixture.h"

namespace moat::probe {
namespace {

constexpr Range kGates{-4, 4};
constexpr Range kAbsorbedQueries{-4, 4};  // these give scores a deviation of about 2
constexpr Range kQueries{-6, 6};
constexpr Range kSteepQueries{-160, 160};  // and these, scores whose exp overflows

// Each of two back ends may round the probabilities, and the result of a split.
constexpr int kAttentionRoundings = 4;

const char* type_name(CacheType type) { return type == CacheType::kBf16 ? "bf16" : "e4m3"; }

Batch make_batch(Fixture& fixture, const BatchShape& shape, CacheType type) {
  return {fixture, shape, kPageTokens * mla_token_bytes(type)};
}

MlaCache make_pool(Fixture& fixture, const Batch& batch, CacheType type) {
  const int32_t pages = batch.first_page + batch.pages;
  return {fixture.untouched<std::byte>(pages * mla_token_bytes(type) * kPageTokens), type, pages};
}

template <typename T>
Matrix<T> own_tokens(const MlaCache& cache, const Batch& batch) {
  return dense_matrix(reinterpret_cast<T*>(cache.data), cache.pages * kPageTokens, kMlaCacheDim)
      .row_range(batch.first_page * kPageTokens, batch.pages * kPageTokens);
}

MlaCache make_filled_cache(Fixture& fixture, const Batch& batch, CacheType type) {
  const MlaCache cache = make_pool(fixture, batch, type);
  if (type == CacheType::kBf16) {
    fixture.randomize(own_tokens<Bf16>(cache, batch));
  } else {
    fixture.randomize(own_tokens<E4m3>(cache, batch));
  }
  for (const Batch::Gap& gap : batch.gaps) {
    fixture.poison(cache.data + gap.cache_index * mla_token_bytes(type), gap.tokens * mla_token_bytes(type));
  }
  return cache;
}

const Bf16* make_expansion(Fixture& fixture, int32_t heads) {
  return fixture.weights(heads * 2 * kMlaHeadDim, kMlaLatentDim, weights_for(kMlaLatentDim)).data;
}

Matrix<Bf16> make_gate(Fixture& fixture, bool gated, int32_t rows, int32_t heads) {
  return gated ? fixture.input(rows, heads * kMlaHeadDim, kGates) : Matrix<Bf16>{};
}

Case describe_projection(std::string name, int32_t rows, int32_t heads) {
  return {.name = std::move(name),
          .bytes = 2.0 * heads * (kMlaHeadDim * kMlaLatentDim + rows * (kMlaQueryDim + kMlaCacheDim)),
          .flops = 2.0 * rows * heads * kMlaHeadDim * kMlaLatentDim};
}

Run attend_singly(const MlaAttendSliceArgs& whole, int32_t first_row, int32_t row_step) {
  return [=](Ops& ops) {
    for (int32_t row = first_row; row < whole.query.rows; row += row_step) {
      MlaAttendSliceArgs one = whole;
      one.query = whole.query.row_range(row, 1);
      one.query_position += row;
      one.key_value = whole.key_value.top(one.query_position + 1);
      one.shared_key = whole.shared_key.top(one.query_position + 1);
      if (whole.gate) one.gate = whole.gate.row_range(row, 1);
      one.out = whole.out.row_range(row, 1);
      ops.mla_attend_slice(one);
    }
  };
}

}  // namespace

Case mla_store_case(const BatchShape& shape, CacheType type, int32_t query_width) {
  const auto set_up = [=](Fixture& fixture) -> Run {
    const Batch batch = make_batch(fixture, shape, type);
    const int32_t rows = shape.all_rows();
    const Matrix<Bf16> key_value = fixture.input(rows, kMlaCacheDim, {}, shape.padding);
    fixture.randomize(key_value.top(1), {-600, 600});                             // past the largest FP8 value
    if (rows > 1) fixture.randomize(key_value.row_range(1, 1), {-2e-3F, 2e-3F});  // small enough for epsilon to matter
    MlaStoreArgs args{.rows = fixture.upload(batch.rows),
                      .key_value = key_value,
                      .latent_norm = fixture.weights(1, kMlaLatentDim, kNormWeights).data,
                      .cache = make_pool(fixture, batch, type)};
    if (query_width > 0) {
      args.query =
          fixture.watch_with_margins("query", fixture.input(rows, query_width, {}, shape.padding), bf16_tolerance());
      args.query_norm = fixture.weights(1, query_width, kNormWeights).data;
    }
    const auto watch_blank = [&](auto tokens, const Tolerance& tolerance) {
      fixture.poison(tokens.data, tokens.rows * tokens.stride);
      fixture.watch("cache", tokens, tolerance.in_groups_of(kMlaLatentDim));
    };
    if (type == CacheType::kBf16) {
      watch_blank(own_tokens<Bf16>(args.cache, batch), bf16_tolerance());
    } else {
      watch_blank(own_tokens<E4m3>(args.cache, batch), e4m3_tolerance());
    }
    return [args](Ops& ops) { ops.mla_store(args); };
  };
  return {
      .name = fmt::format("mla_store/{}_{}_query{}", shape.name(), type_name(type), query_width),
      .bytes = shape.own_rows() * (2.0 * kMlaCacheDim + static_cast<double>(mla_token_bytes(type)) + 4 * query_width),
      .set_up = set_up};
}

Case mla_absorb_case(int32_t rows, int32_t heads) {
  Case made = describe_projection(fmt::format("mla_absorb/{}heads_{}rows", heads, rows), rows, heads);
  made.set_up = [=](Fixture& fixture) -> Run {
    const MlaAbsorbArgs args{heads, fixture.input(rows, heads * kMlaQueryDim), make_expansion(fixture, heads),
                             fixture.output("out", rows, heads * kMlaCacheDim, bf16_tolerance())};
    return [args](Ops& ops) { ops.mla_absorb(args); };
  };
  return made;
}

Case mla_attend_case(const BatchShape& shape, int32_t heads, CacheType type) {
  const auto set_up = [=](Fixture& fixture) -> Run {
    const Batch batch = make_batch(fixture, shape, type);
    const int32_t rows = shape.all_rows();
    const Matrix<Bf16> query = fixture.input(rows, heads * kMlaCacheDim, kAbsorbedQueries, shape.padding);
    if (shape.own_rows() > 2) fixture.randomize(query.row_range(shape.first_row + 2, 1), kSteepQueries);
    const MlaAttendArgs args{
        .sequences = batch.upload_sequences(fixture),
        .first_row = shape.first_row,
        .rows = rows - shape.first_row,
        .heads = heads,
        .query = query,
        .cache = make_filled_cache(fixture, batch, type),
        .page_table = batch.upload_page_table(fixture),
        .out = fixture.output("out", rows, heads * kMlaLatentDim,
                              bf16_tolerance(kAttentionRoundings).in_groups_of(kMlaLatentDim)),
        .log_sum_exp = fixture.output<float>("log_sum_exp", rows, heads, {.absolute = 0x1p-8F, .relative = 0x1p-15F})};
    return [args](Ops& ops) { ops.mla_attend(args); };
  };
  return {.name = fmt::format("mla_attend/{}heads_{}_{}", heads, shape.name(), type_name(type)),
          .bytes = shape.tokens() * static_cast<double>(mla_token_bytes(type)) +
                   2.0 * shape.own_rows() * heads * (kMlaCacheDim + kMlaLatentDim),
          .flops = 2 * shape.causal_pairs() * heads * (kMlaCacheDim + kMlaLatentDim),
          .set_up = set_up};
}

Case mla_output_case(int32_t rows, int32_t heads, bool gated) {
  Case made = describe_projection(fmt::format("mla_output/{}heads_{}rows{}", heads, rows, gated ? "" : "_ungated"),
                                  rows, heads);
  made.set_up = [=](Fixture& fixture) -> Run {
    const MlaOutputArgs args{heads, fixture.input(rows, heads * kMlaLatentDim), make_expansion(fixture, heads),
                             make_gate(fixture, gated, rows, heads),
                             fixture.output("out", rows, heads * kMlaHeadDim, bf16_tolerance())};
    return [args](Ops& ops) { ops.mla_output(args); };
  };
  return made;
}

Case mla_gather_case(const BatchShape& shape, CacheType type) {
  const SequenceShape first = shape.sequences.front();
  const auto set_up = [=](Fixture& fixture) -> Run {
    const Batch batch = make_batch(fixture, shape, type);
    const MlaGatherArgs args{.cache = make_filled_cache(fixture, batch, type),
                             .pages = batch.upload_page_table(fixture).row(batch.sequences[0].slot),
                             .first_position = first.context,
                             .out = fixture.output("out", first.rows, kMlaCacheDim)};
    return [args](Ops& ops) { ops.mla_gather(args); };
  };
  return {.name = fmt::format("mla_gather/{}_{}", shape.name(), type_name(type)),
          .bytes = first.rows * (2.0 * kMlaCacheDim + static_cast<double>(mla_token_bytes(type))),
          .set_up = set_up};
}

Case mla_attend_slice_case(const MlaSlicesShape& shape) {
  const int32_t tokens = shape.context + shape.rows;
  const int32_t slice_tokens = shape.slice_tokens > 0 ? shape.slice_tokens : tokens;
  const auto set_up = [=](Fixture& fixture) -> Run {
    const int32_t width = shape.heads * kMlaHeadDim;
    const Matrix<Bf16> query = fixture.input(shape.rows, shape.heads * kMlaQueryDim, kQueries);
    if (shape.rows > 2) fixture.randomize(query.row_range(shape.rows - 2, 1), kSteepQueries);
    const MlaAttendSliceArgs whole{
        .heads = shape.heads,
        .query = query,
        .query_position = shape.context,
        .key_value = fixture.input(tokens, 2 * width),
        .shared_key = fixture.input(tokens, kMlaCacheDim).column_range(kMlaLatentDim, kMlaSharedDim),
        .partial = fixture.blank<float>(shape.rows, width),
        .log_sum_exp = fixture.blank<float>(shape.rows, shape.heads),
        .gate = make_gate(fixture, shape.gated, shape.rows, shape.heads),
        .out = fixture.blank(shape.rows, width)};
    const Tolerance tolerance = bf16_tolerance(kAttentionRoundings).in_groups_of(kMlaHeadDim);
    if (shape.watched_rows == 0) {
      fixture.watch_with_margins("out", whole.out, tolerance);
    } else {
      const int32_t step = shape.rows / shape.watched_rows;
      const int32_t first = (shape.rows - 1) % step;
      fixture.watch("out", whole.out.every_nth_row(first, step), tolerance);
      if (shape.skips_unwatched) return attend_singly(whole, first, step);
    }
    return [=](Ops& ops) {
      for (MlaAttendSliceArgs slice = whole; slice.key_position < tokens; slice.key_position += slice_tokens) {
        const int32_t count = std::min(slice_tokens, tokens - slice.key_position);
        slice.key_value = whole.key_value.row_range(slice.key_position, count);
        slice.shared_key = whole.shared_key.row_range(slice.key_position, count);
        ops.mla_attend_slice(slice);
      }
    };
  };
  return {.name = fmt::format("mla_attend_slice/{}heads_{}rows@{}_by{}{}", shape.heads, shape.rows, shape.context,
                              slice_tokens, shape.gated ? "" : "_ungated"),
          .bytes = 2.0 * shape.heads * (2.0 * kMlaHeadDim * tokens + shape.rows * (kMlaQueryDim + 2.0 * kMlaHeadDim)),
          .flops = 2 * uniform_batch(1, shape.context, shape.rows).causal_pairs() * shape.heads *
                   (kMlaQueryDim + kMlaHeadDim),
          .set_up = set_up};
}

}  // namespace moat::probe
