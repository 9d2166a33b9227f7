#pragma once

#include "compare/ranking.h"

// A report in words and rounded figures, which the terminal, Markdown and HTML lay out alike.
namespace moat::compare {

struct Column {
  std::string heading;
  bool is_figure = true;
};

struct Table {
  std::string title;
  std::vector<Column> columns;
  std::vector<std::vector<std::string>> rows;
};

Table make_table(const Report& report, const Ranking& ranking);

// As in "8 x B300 TP8 DCP8".
std::string label_of(const Setup& setup);
// As in "At peak" or "Within TTFT 2000 ms", and the price list.
std::string title_of(const Ranking& ranking);
std::string introduction(const Report& report);
// The report's notes, and what the tables' marks mean.
std::vector<std::string> footnotes(const Report& report);

}  // namespace moat::compare
