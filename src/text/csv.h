#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "text/typed_number.h"

namespace moat {

struct CsvRow {
  int line = 0;
  std::vector<std::string> cells;  // trimmed, and as many as the header has
};

// A table as people and spreadsheets save one: with commas, semicolons, tabs or bars; in UTF-8, UTF-16 or
// Windows-1252; with any line ends, title rows, blank rows and # comments. Every fault is an InputError that names the
// file, the line and the cause.
class CsvTable {
 public:
  // The header is the first row that has two of `known_columns`, which are in the form that column_key gives.
  CsvTable(std::string_view bytes, std::string file_name, std::span<const std::string_view> known_columns);

  // Lower case, with one underscore between words: "Output tok/s" is output_tok_s.
  static std::string column_key(std::string_view heading);

  const std::vector<std::string>& header() const { return header_; }  // as written
  const std::vector<CsvRow>& rows() const { return rows_; }
  bool has(std::string_view column) const { return find(column).has_value(); }

  // These give nothing if the column is absent, or the cell is empty or a placeholder such as "-" or "n/a".
  std::string text(const CsvRow& row, std::string_view column) const;
  std::optional<double> number(const CsvRow& row, std::string_view column) const;
  std::optional<int> whole_number(const CsvRow& row, std::string_view column) const;

  // As in "prices.csv, line 3".
  std::string place(const CsvRow& row) const;

 private:
  std::optional<size_t> find(std::string_view column) const;

  std::string file_name_;
  std::vector<std::string> header_;
  std::vector<std::string> keys_;
  std::vector<CsvRow> rows_;
  bool is_comma_separated_ = false;
  DecimalMark decimal_mark_ = DecimalMark::kUnknown;
};

// One line of standard CSV. A cell that a spreadsheet would run as a formula gets a leading apostrophe.
std::string csv_line(std::span<const std::string> cells);

}  // namespace moat
