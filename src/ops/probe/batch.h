#pragma once

#include <string>
#include <vector>

#include "ops/batch.h"

namespace moat::probe {

class Fixture;

struct SequenceShape {
  int32_t context = 0;
  int32_t rows = 1;
};

struct BatchShape {
  std::vector<SequenceShape> sequences;
  int32_t padding = 0;    // how many padding sequences follow, and how many padding rows
  int32_t first_row = 0;  // the rows before belong to other calls
  bool far = false;       // its pages or states are the last of a pool of over 4 GiB, the rest of which is untouched

  int32_t own_rows() const;
  int32_t all_rows() const { return first_row + own_rows() + padding; }
  double tokens() const;
  // Of a row and a token that it sees.
  double causal_pairs() const;
  std::string name() const;
};

BatchShape uniform_batch(int32_t count, int32_t context, int32_t rows = 1);

// A batch laid out on the host, with its slots and pages out of order.
struct Batch {
  // `page_bytes` says where a far batch begins.
  Batch(Fixture& fixture, const BatchShape& shape, int64_t page_bytes);

  Sequences upload_sequences(Fixture& fixture) const;
  PageTable upload_page_table(Fixture& fixture) const;

  // Runs of cache indices, each within a page, that hold no token: a spare page, and the tail of each sequence's last.
  struct Gap {
    int32_t cache_index;
    int32_t tokens;
  };

  std::vector<Sequence> sequences;
  std::vector<Row> rows;
  std::vector<Gap> gaps;
  int32_t slots = 0;
  int32_t first_page = 0;
  int32_t pages = 0;  // from `first_page` on
  int32_t table_columns = 0;
  std::vector<int32_t> page_table;
};

// How many items of this size lie before those of the batch.
int32_t pool_offset(const BatchShape& shape, int64_t item_bytes);

}  // namespace moat::probe
