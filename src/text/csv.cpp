#include "text/csv.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "text/saved_text.h"
#include "text/utf8.h"

namespace moat {
namespace {

constexpr std::string_view kDelimiters = ",;\t|";

std::string trimmed(std::string_view text) {
  for (size_t size = 0; size != text.size();) {
    size = text.size();
    for (const std::string_view space : {" ", "\t", "\n", "\u00a0", "\u200b", "\ufeff"}) {
      if (text.starts_with(space)) text.remove_prefix(space.size());
      if (text.ends_with(space)) text.remove_suffix(space.size());
    }
  }
  return std::string(text);
}

// Takes rows off the front of a text.
struct Reader {
  std::string_view rest;
  char delimiter = ',';
  int line = 1;
  bool has_open_quote = false;

  char take() {
    const char c = rest.front();
    rest.remove_prefix(1);
    line += c == '\n' ? 1 : 0;
    return c;
  }

  std::string take_cell() {
    std::string cell;
    while (rest.starts_with(' ')) take();
    if (rest.starts_with('"')) {
      take();
      has_open_quote = true;
      while (has_open_quote && !rest.empty()) {
        const char c = take();
        has_open_quote = c != '"' || rest.starts_with('"');
        if (has_open_quote) cell += c == '"' ? take() : c;
      }
    }
    while (!rest.empty() && rest.front() != delimiter && rest.front() != '\n') cell += take();
    return trimmed(cell);
  }

  // Without its last empty cells. A comment or a Markdown fence has none at all.
  CsvRow take_row() {
    CsvRow row{line};
    if (rest.starts_with("# ") || rest.starts_with("#\n") || rest.starts_with("```")) {
      while (!rest.empty() && take() != '\n') continue;
      return row;
    }
    do {
      row.cells.push_back(take_cell());
    } while (!rest.empty() && take() == delimiter);
    while (!row.cells.empty() && row.cells.back().empty()) row.cells.pop_back();
    return row;
  }
};

// A reader that is about to take the header.
std::optional<Reader> find_header(std::string_view text, std::span<const std::string_view> known_columns) {
  const auto is_known = [&](const std::string& cell) {
    return std::ranges::count(known_columns, CsvTable::column_key(cell)) > 0;
  };
  for (int line = 1; !text.empty(); ++line) {
    const size_t end = std::min(text.find('\n'), text.size() - 1) + 1;
    for (const char delimiter : kDelimiters) {
      const CsvRow row = Reader{text.substr(0, end), delimiter}.take_row();
      if (std::ranges::count_if(row.cells, is_known) >= 2) return Reader{text, delimiter, line};
    }
    text.remove_prefix(end);
  }
  return std::nullopt;
}

DecimalMark usual_decimal_mark(const std::vector<CsvRow>& rows) {
  bool has_point = false;
  bool has_comma = false;
  for (const CsvRow& row : rows) {
    for (const std::string& cell : row.cells) {
      const DecimalMark mark = decimal_mark_in(cell);
      has_point |= mark == DecimalMark::kPoint;
      has_comma |= mark == DecimalMark::kComma;
    }
  }
  if (has_point == has_comma) return DecimalMark::kUnknown;
  return has_point ? DecimalMark::kPoint : DecimalMark::kComma;
}

bool is_placeholder(const std::string& cell) {
  constexpr std::string_view kMarks[] = {"-", "--", "\u2013", "\u2014", "?"};
  constexpr std::string_view kWords[] = {"n_a", "na", "nan", "null"};
  return std::ranges::count(kMarks, cell) > 0 || std::ranges::count(kWords, CsvTable::column_key(cell)) > 0;
}

}  // namespace

CsvTable::CsvTable(std::string_view bytes, std::string file_name, std::span<const std::string_view> known_columns)
    : file_name_(std::move(file_name)) {
  const std::string text = decode_saved_text(bytes, file_name_);
  std::optional<Reader> reader = find_header(text, known_columns);
  require(reader.has_value(), "{} has no header: no row names two of {}", file_name_, fmt::join(known_columns, ", "));
  is_comma_separated_ = reader->delimiter == ',';

  const CsvRow header = reader->take_row();
  header_ = header.cells;
  for (const std::string& heading : header_) {
    std::string key = column_key(heading);
    require(!has(key) || std::ranges::count(known_columns, key) == 0, "{}: two columns are named {}", place(header),
            key);
    keys_.push_back(std::move(key));
  }

  while (!reader->rest.empty()) {
    CsvRow row = reader->take_row();
    require(!reader->has_open_quote, "{}: a quotation mark is never closed", place(row));
    if (row.cells.empty() || row.cells == header_) continue;
    require(row.cells.size() <= header_.size(),
            "{}: {} cells, under a header of {}; put quotes round any that holds '{}'", place(row), row.cells.size(),
            header_.size(), reader->delimiter);
    row.cells.resize(header_.size());
    rows_.push_back(std::move(row));
  }
  decimal_mark_ = usual_decimal_mark(rows_);
}

std::string CsvTable::column_key(std::string_view heading) {
  std::string key;
  for (const unsigned char c : heading) {
    if (std::isalnum(c) != 0) {
      key += static_cast<char>(std::tolower(c));
    } else if (!key.empty() && key.back() != '_') {
      key += '_';
    }
  }
  if (key.ends_with('_')) key.pop_back();
  return key;
}

std::optional<size_t> CsvTable::find(std::string_view column) const {
  const auto key = std::ranges::find(keys_, column);
  return key == keys_.end() ? std::nullopt : std::optional<size_t>(key - keys_.begin());
}

std::string CsvTable::text(const CsvRow& row, std::string_view column) const {
  const std::optional<size_t> index = find(column);
  return index && !is_placeholder(row.cells[*index]) ? row.cells[*index] : "";
}

std::optional<double> CsvTable::number(const CsvRow& row, std::string_view column) const {
  const std::string cell = text(row, column);
  if (cell.empty()) return std::nullopt;
  // In standard CSV, 1.250 needs no other number to vouch for its point.
  const bool is_standard = is_comma_separated_ && decimal_mark_ == DecimalMark::kUnknown && cell.find(',') == cell.npos;
  try {
    return parse_typed_number(cell, is_standard ? DecimalMark::kPoint : decimal_mark_);
  } catch (const InputError& error) {
    throw InputError("{}: in {}, {}", place(row), column, error.what());
  }
}

std::optional<int> CsvTable::whole_number(const CsvRow& row, std::string_view column) const {
  const std::optional<double> value = number(row, column);
  if (!value) return std::nullopt;
  require(*value == std::floor(*value) && std::abs(*value) <= INT32_MAX, "{}: in {}, {} is not a whole number in range",
          place(row), column, quoted_excerpt(text(row, column)));
  return static_cast<int>(*value);
}

std::string CsvTable::place(const CsvRow& row) const { return fmt::format("{}, line {}", file_name_, row.line); }

std::string csv_line(std::span<const std::string> cells) {
  std::string line;
  for (const std::string& cell : cells) {
    if (&cell != cells.data()) line += ',';
    const bool is_negative_number = cell.starts_with('-') && cell.find_first_not_of("0123456789.", 1) == cell.npos;
    const bool is_formula = cell.find_first_of("=+-@\t\r") == 0 && !is_negative_number;
    // A spreadsheet may split at any of these, whatever the file meant.
    const bool needs_quotes = cell.find_first_of(",;\t\"\r\n") != cell.npos || cell.starts_with('#');
    if (needs_quotes) line += '"';
    if (is_formula) line += '\'';
    for (const char c : cell) line.append(c == '"' ? 2 : 1, c);
    if (needs_quotes) line += '"';
  }
  return line + '\n';
}

}  // namespace moat
