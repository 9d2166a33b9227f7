#include <fmt/core.h>

#include <algorithm>

#include "compare/render.h"
#include "compare/tables.h"
#include "text/csv.h"
#include "text/utf8.h"

namespace moat::compare {
namespace {

// Nearly: accents and joiners take none, and East Asian scripts and emoji take two.
size_t terminal_columns(std::string_view text) {
  size_t columns = 0;
  for (size_t position = 0; position < text.size();) {
    const char32_t c = read_code_point(text, position);
    const auto is_in = [c](char32_t first, char32_t last) { return c >= first && c <= last; };
    if (is_in(0x300, 0x36f) || is_in(0x200b, 0x200f) || is_in(0xfe00, 0xfe0f)) continue;
    const bool is_wide = is_in(0x2e80, 0xd7a3) || is_in(0xff01, 0xff60) || is_in(0x1f300, 0x3ffff);
    columns += is_wide ? 2 : 1;
  }
  return columns;
}

std::vector<std::string> headings(const Table& table) {
  std::vector<std::string> cells;
  cells.reserve(table.columns.size());
  for (const Column& column : table.columns) cells.push_back(column.heading);
  return cells;
}

std::string aligned(Table table) {
  table.rows.insert(table.rows.begin(), headings(table));
  std::vector<size_t> widths(table.columns.size());
  for (const auto& row : table.rows) {
    for (size_t i = 0; i < row.size(); ++i) widths[i] = std::max(widths[i], terminal_columns(row[i]));
  }
  std::string text;
  for (const auto& row : table.rows) {
    for (size_t i = 0; i < row.size(); ++i) {
      const std::string padding(widths[i] - terminal_columns(row[i]), ' ');
      text += "  " + (table.columns[i].is_figure ? padding + row[i] : row[i] + padding);
    }
    text.replace(text.find_last_not_of(' ') + 1, std::string::npos, "\n");
  }
  return text;
}

std::string markdown_text(std::string_view text) {
  std::string escaped;
  for (const char c : text) {
    if (std::string_view("\\`*_[]<>|&$~#").find(c) != std::string_view::npos) escaped += '\\';
    escaped += c;
  }
  return escaped;
}

std::string markdown_row(const std::vector<std::string>& cells) {
  std::string line = "|";
  for (const std::string& cell : cells) line += " " + markdown_text(cell) + " |";
  return line + "\n";
}

std::string figure(std::optional<double> value) { return value ? fmt::format("{:.6g}", *value) : ""; }

std::vector<std::pair<const char*, std::string>> csv_cells(const Report& report, const Ranking& ranking,
                                                           const Standing& standing) {
  const Setup& setup = report.deployments[standing.deployment].setup;
  const LoadPoint point = standing.point.value_or(LoadPoint{});
  const std::optional<BreakEven>& even = standing.break_even;
  return {{"list", ranking.price_list},
          {"load", ranking.limits.any() ? "within limits" : "peak"},
          {"name", setup.name},
          {"gpu", setup.hardware.gpu},
          {"gpus", std::to_string(setup.hardware.gpus)},
          {"evidence", evidence_name(setup.evidence)},
          {"model", setup.workload.model},
          {"input_tokens", figure(setup.workload.input_tokens)},
          {"output_tokens", figure(setup.workload.output_tokens)},
          {"unlike_workload", report.is_unlike(standing.deployment) ? "yes" : "no"},
          {"concurrency", figure(point.concurrency)},
          {"output_tok_s", standing.point ? figure(point.output_tok_s) : ""},
          {"ttft_ms", figure(point.ttft_ms)},
          {"tpot_ms", figure(point.tpot_ms)},
          {"price_per_gpu_hour", standing.cost ? figure(standing.cost->per_gpu_hour) : ""},
          {"dollars_per_hour", standing.cost ? figure(standing.cost->per_hour(setup.hardware.gpus)) : ""},
          {"tok_s_per_dollar", standing.is_ranked() ? figure(standing.tok_s_per_dollar) : ""},
          {"dollars_per_million_tokens", standing.is_ranked() ? figure(standing.dollars_per_million()) : ""},
          {"break_even_price", even ? figure(even->price) : ""},
          {"break_even_ratio", even ? figure(even->times_rival) : ""},
          {"rival", even ? label_of(report.deployments[even->rival].setup) : ""}};
}

}  // namespace

std::string render_terminal(const Report& report) {
  std::string text = introduction(report) + "\n";
  for (const Ranking& ranking : report.rankings) {
    text += fmt::format("\n{}\n{}", title_of(ranking), aligned(make_table(report, ranking)));
  }
  const std::vector<std::string> notes = footnotes(report);
  if (!notes.empty()) text += "\n";
  for (const std::string& note : notes) text += note + "\n";
  return text;
}

std::string render_markdown(const Report& report) {
  std::string text = markdown_text(introduction(report)) + "\n";
  for (const Ranking& ranking : report.rankings) {
    const Table table = make_table(report, ranking);
    text += fmt::format("\n## {}\n\n{}|", markdown_text(table.title), markdown_row(headings(table)));
    for (const Column& column : table.columns) text += column.is_figure ? " ---: |" : " --- |";
    text += "\n";
    for (const auto& row : table.rows) text += markdown_row(row);
  }
  const std::vector<std::string> notes = footnotes(report);
  if (!notes.empty()) text += "\n";
  for (const std::string& note : notes) text += "- " + markdown_text(note) + "\n";
  return text;
}

std::string render_csv(const Report& report) {
  std::string text;
  for (const Ranking& ranking : report.rankings) {
    for (const Standing& standing : ranking.standings) {
      std::vector<std::string> header;
      std::vector<std::string> cells;
      for (auto& [heading, cell] : csv_cells(report, ranking, standing)) {
        header.emplace_back(heading);
        cells.push_back(std::move(cell));
      }
      if (text.empty()) text = csv_line(header);
      text += csv_line(cells);
    }
  }
  return text;
}

}  // namespace moat::compare
