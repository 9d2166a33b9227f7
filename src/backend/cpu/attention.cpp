#include "backend/cpu/attention.h"

#include "backend/cpu/panel.h"

namespace moat::cpu {
namespace {

constexpr int32_t kGroupQueries = 48;
constexpr int32_t kFewestSplitPages = 8;
constexpr int32_t kTasksPerThread = 4;

struct Group {
  QuerySet set;
  int32_t first;
  int32_t count;
  int32_t tokens;
};

// Of one group over some of its pages.
struct Results {
  alignas(64) float values[kGroupQueries * (kMlaLatentDim + 16)];
  float log_sum_exp[kGroupQueries];

  Matrix<float> matrix(const Group& group, int32_t dim) { return {values, group.count, dim, dim + 16}; }
};

void walk_pages(const Kernels& kernels, const AttentionForm& form, const Group& group, int32_t first_token,
                int32_t end_token, Results& results) {
  SmallPanel<kGroupQueries, kMlaCacheDim> panel_room;
  alignas(64) Bf16 room[kPageTokens * kMlaCacheDim];
  alignas(64) float score_values[kGroupQueries * kPageTokens];
  const Bf16* queries[kGroupQueries];
  int32_t visible[kGroupQueries];
  RunningSoftmax softmax[kGroupQueries];
  const Matrix<float> scores = dense_matrix(score_values, group.count, kPageTokens);
  const Matrix<float> sums = results.matrix(group, form.value_dim);
  const auto sums_of = [&](int32_t i) { return std::span(sums.row(i), sums.cols); };

  for (int32_t i = 0; i < group.count; ++i) {
    const Query query = form.query(group.set, group.first + i);
    queries[i] = query.values;
    visible[i] = query.visible_tokens;
    std::ranges::fill(sums_of(i), 0.0F);
  }
  const Panel panel = panel_room.fill(kernels, std::span(queries, group.count), form.key_dim);
  for (int32_t first = first_token; first < end_token; first += kPageTokens) {
    const KeyPage page = form.page(group.set, first, std::min(kPageTokens, end_token - first), room);
    kernels.small_product.multiply(panel, page.keys, scores);
    for (int32_t i = 0; i < group.count; ++i) {
      kernels.softmax_page(scores.row(i), visible[i] - first, form.scale, softmax[i], sums_of(i));
    }
    kernels.combine(scores, page.values, sums);
  }
  for (int32_t i = 0; i < group.count; ++i) {
    results.log_sum_exp[i] = softmax[i].largest + std::log(softmax[i].total);
    const float scale = softmax[i].total == 0 ? 0 : 1 / softmax[i].total;
    for (float& value : sums_of(i)) value *= scale;
  }
}

void finish(const AttentionForm& form, const Group& group, std::span<Results> splits) {
  for (int32_t i = 0; i < group.count; ++i) {
    const auto row = [&](Results& split) { return split.matrix(group, form.value_dim).row(i); };
    float log_sum_exp = splits[0].log_sum_exp[i];
    for (Results& split : splits.subspan(1)) {
      log_sum_exp =
          merge_attention(std::span(row(splits[0]), form.value_dim), log_sum_exp, row(split), split.log_sum_exp[i]);
    }
    form.finish(group.set, group.first + i, row(splits[0]), log_sum_exp);
  }
}

std::span<const Group> make_groups(const AttentionForm& form, Arena& arena) {
  size_t count = 0;
  for (int32_t i = 0; i < form.set_count(); ++i) count += ceil_div(form.set(i).queries, kGroupQueries);
  auto* groups = arena.take<Group>(static_cast<int64_t>(count));
  Group* next = groups;
  for (int32_t i = 0; i < form.set_count(); ++i) {
    const QuerySet set = form.set(i);
    for (int32_t first = 0; first < set.queries; first += kGroupQueries) {
      const int32_t queries = std::min(kGroupQueries, set.queries - first);
      *next++ = {set, first, queries, std::max(form.query(set, first + queries - 1).visible_tokens, 0)};
    }
  }
  return {groups, count};
}

}  // namespace

float merge_attention(std::span<float> result, float log_sum_exp, const float* other, float other_log_sum_exp) {
  if (other_log_sum_exp == -INFINITY) return log_sum_exp;
  const float largest = std::max(log_sum_exp, other_log_sum_exp);
  const float own_weight = std::exp(log_sum_exp - largest);
  const float other_weight = std::exp(other_log_sum_exp - largest);
  const float total = own_weight + other_weight;
  const float own_share = own_weight / total;
  const float other_share = other_weight / total;
  for (size_t i = 0; i < result.size(); ++i) result[i] = own_share * result[i] + other_share * other[i];
  return largest + std::log(total);
}

void attend(const Kernels& kernels, ThreadPool& pool, const AttentionForm& form, Arena arena) {
  const std::span<const Group> groups = make_groups(form, arena);
  const auto count = static_cast<int32_t>(groups.size());
  if (count == 0) return;
  Work work;
  int32_t most_pages = 0;
  for (const Group& group : groups) {
    work.bytes += 2.0 * group.tokens * form.key_dim;
    work.flops += 2.0 * group.tokens * group.count * (form.key_dim + form.value_dim);
    most_pages = std::max(most_pages, ceil_div(group.tokens, kPageTokens));
  }
  const auto fitting = static_cast<int32_t>(arena.free_bytes() / int64_t{sizeof(Results)} / count);
  const int32_t splits = std::min({kTasksPerThread * pool.threads() / count, most_pages / kFewestSplitPages, fitting});

  if (splits <= 1) {
    pool.for_each(count, work, [&](int32_t i) {
      Results results;
      walk_pages(kernels, form, groups[i], 0, groups[i].tokens, results);
      finish(form, groups[i], {&results, 1});
    });
    return;
  }
  auto* results = arena.take<Results>(count * splits);
  const int32_t split_tokens = ceil_div(most_pages, splits) * kPageTokens;
  pool.for_each(count * splits, work, [&](int32_t task) {
    const Group& group = groups[task / splits];
    const int32_t first = task % splits * split_tokens;
    walk_pages(kernels, form, group, first, std::min(first + split_tokens, group.tokens), results[task]);
  });
  pool.for_each(count, {.bytes = 8.0 * count * splits * groups[0].count * form.value_dim},
                [&](int32_t i) { finish(form, groups[i], std::span(results + i * splits, splits)); });
}

}  // namespace moat::cpu
