#include "ops/probe/batch.h"

#include <fmt/core.h>

#include "ops/probe/fixture.h"

namespace moat::probe {

int32_t BatchShape::own_rows() const {
  int32_t total = 0;
  for (const SequenceShape& sequence : sequences) total += sequence.rows;
  return total;
}

double BatchShape::tokens() const {
  double total = 0;
  for (const SequenceShape& sequence : sequences) total += sequence.context + sequence.rows;
  return total;
}

double BatchShape::causal_pairs() const {
  double total = 0;
  for (const SequenceShape& sequence : sequences)
    total += sequence.rows * (sequence.context + (sequence.rows + 1) / 2.0);
  return total;
}

std::string BatchShape::name() const {
  const SequenceShape& first = sequences.front();
  const bool is_uniform = std::ranges::all_of(sequences, [&](const SequenceShape& other) {
    return other.rows == first.rows && other.context == first.context;
  });
  const std::string core = is_uniform ? fmt::format("{}x{}rows@{}", sequences.size(), first.rows, first.context)
                                      : fmt::format("ragged{}_{}rows_{}tokens", sequences.size(), own_rows(), tokens());
  return core + (padding > 0 ? "_padded" : "") + (first_row > 0 ? "_offset" : "") + (far ? "_far" : "");
}

BatchShape uniform_batch(int32_t count, int32_t context, int32_t rows) {
  return {.sequences = std::vector<SequenceShape>(count, {context, rows})};
}

int32_t pool_offset(const BatchShape& shape, int64_t item_bytes) {
  return shape.far ? static_cast<int32_t>(ceil_div(4 * kGiB, item_bytes)) : 0;
}

Batch::Batch(Fixture& fixture, const BatchShape& shape, int64_t page_bytes)
    : rows(shape.all_rows()),
      slots(static_cast<int32_t>(shape.sequences.size()) + 1),
      first_page(pool_offset(shape, page_bytes)),
      pages(1) {
  for (const SequenceShape& sequence : shape.sequences) {
    const int32_t own_pages = ceil_div(sequence.context + sequence.rows, kPageTokens);
    pages += own_pages;
    table_columns = std::max(table_columns, own_pages + 1);
  }
  // Following an entry that is not valid leads far out of the pool.
  page_table.assign(static_cast<size_t>(slots) * table_columns, 1 << 24);
  const std::vector<int32_t> slot_order = fixture.permutation(slots);
  std::vector<int32_t> free_pages = fixture.permutation(pages - 1);
  gaps.push_back({first_page * kPageTokens, kPageTokens});

  int32_t next_row = shape.first_row;
  for (const auto [context, count] : shape.sequences) {
    const int32_t slot = slot_order[sequences.size()];
    sequences.push_back({.slot = slot, .first_row = next_row, .rows = count, .context = context});
    int32_t* own_pages = &page_table[static_cast<size_t>(slot) * table_columns];
    const int32_t length = context + count;
    for (int32_t i = 0; i < ceil_div(length, kPageTokens); ++i) {
      own_pages[i] = first_page + 1 + free_pages.back();
      free_pages.pop_back();
    }
    for (int32_t position = context; position < length; ++position) {
      rows[next_row++] = {.slot = slot,
                          .position = position,
                          .cache_index = own_pages[position / kPageTokens] * kPageTokens + position % kPageTokens};
    }
    gaps.push_back({rows[next_row - 1].cache_index + 1, round_up(length, kPageTokens) - length});
  }
  sequences.resize(sequences.size() + shape.padding, {.first_row = next_row});
}

Sequences Batch::upload_sequences(Fixture& fixture) const {
  return {fixture.upload(sequences), static_cast<int32_t>(sequences.size()),
          std::ranges::max(sequences, {}, &Sequence::rows).rows};
}

PageTable Batch::upload_page_table(Fixture& fixture) const { return fixture.upload_matrix(page_table, table_columns); }

}  // namespace moat::probe
