#include "compare/tables.h"

#include <fmt/core.h>

#include <algorithm>

namespace moat::compare {
namespace {

// Whole numbers, unless that would be off by over a tenth.
std::string rounded(std::optional<double> value) {
  if (!value) return "";
  return *value >= 5 ? fmt::format("{:.0f}", *value) : fmt::format("{:.2g}", *value);
}

std::string dollars(double value) { return fmt::format("${:.{}f}", value, value < 0.1 ? 4 : 2); }

bool has_inferred_speed(const LoadPoint& point) { return point.concurrency && !point.tpot_ms; }

std::string describe_break_even(const Report& report, const Standing& standing) {
  if (!standing.point) return "no load meets the limits";
  if (!standing.break_even) return "";
  const auto& [price, times_rival, rival] = *standing.break_even;
  if (price <= 0) return "at no price";
  return fmt::format("{} = {:.2f} x {}", dollars(price), times_rival, report.deployments[rival].setup.hardware.gpu);
}

std::vector<std::string> make_row(const Report& report, const Standing& standing) {
  const Setup& setup = report.deployments[standing.deployment].setup;
  const LoadPoint point = standing.point.value_or(LoadPoint{});
  const bool states_lengths = setup.workload.input_tokens && setup.workload.output_tokens;
  const std::string workload = report.is_unlike(standing.deployment) ? "unlike: " + setup.workload.describe()
                               : states_lengths                      ? ""
                                                                     : "not stated";
  return {label_of(setup),
          evidence_name(setup.evidence),
          standing.cost ? dollars(standing.cost->per_gpu_hour) : "",
          standing.point ? rounded(point.output_tok_s) : "",
          point.concurrency ? fmt::format("{:.0f}", *point.concurrency) : "",
          (has_inferred_speed(point) ? "~" : "") + rounded(point.user_tok_s()),
          rounded(point.ttft_ms),
          standing.is_ranked() ? rounded(standing.tok_s_per_dollar) : "",
          standing.is_ranked() ? dollars(standing.dollars_per_million()) : "",
          describe_break_even(report, standing),
          workload};
}

void drop_empty_columns(Table& table) {
  for (auto column = std::ssize(table.columns) - 1; column >= 0; --column) {
    if (!std::ranges::all_of(table.rows, [&](const auto& row) { return row[column].empty(); })) continue;
    table.columns.erase(table.columns.begin() + column);
    for (auto& row : table.rows) row.erase(row.begin() + column);
  }
}

}  // namespace

Table make_table(const Report& report, const Ranking& ranking) {
  Table table{title_of(ranking),
              {{"Deployment", false},
               {"Evidence", false},
               {"GPU-hour"},
               {"Tok/s"},
               {"Users"},
               {"Tok/s each"},
               {"TTFT ms"},
               {"Tok/s per $"},
               {"Per M tok"},
               {"Break-even GPU-hour", false},
               {"Workload", false}}};
  for (const Standing& standing : ranking.standings) table.rows.push_back(make_row(report, standing));
  drop_empty_columns(table);
  return table;
}

std::string label_of(const Setup& setup) {
  return fmt::format("{} x {}{}{}", setup.hardware.gpus, setup.hardware.gpu, setup.name.empty() ? "" : " ", setup.name);
}

std::string title_of(const Ranking& ranking) {
  const auto& [max_ttft_ms, min_user_tok_s] = ranking.limits;
  std::string title = ranking.limits.any() ? "With" : "At peak";
  if (max_ttft_ms) title += fmt::format(" TTFT at most {:g} ms{}", *max_ttft_ms, min_user_tok_s ? " and" : "");
  if (min_user_tok_s) title += fmt::format(" at least {:.4g} tok/s for each user", *min_user_tok_s);
  return ranking.price_list.empty() ? title : fmt::format("{} (prices: {})", title, ranking.price_list);
}

std::string introduction(const Report& report) {
  return fmt::format("Workload: {}. Figures count output tokens; per $ is per dollar an hour.",
                     report.workload.describe());
}

std::vector<std::string> footnotes(const Report& report) {
  std::vector<std::string> notes = report.notes;
  const auto note = [&](bool applies, const char* text) {
    if (applies && std::ranges::count(notes, text) == 0) notes.emplace_back(text);
  };
  for (const Ranking& ranking : report.rankings) {
    for (const Standing& standing : ranking.standings) {
      const Evidence evidence = report.deployments[standing.deployment].setup.evidence;
      note(!standing.point, "A load that does not state a latency does not meet a limit on it.");
      note(standing.point && has_inferred_speed(*standing.point),
           "A speed marked ~ is throughput over users, for want of a TPOT; the true one is no lower.");
      note(evidence == Evidence::kRehearsed,
           "Rehearsed: one rank ran with random weights and assumed collective times. It is not a node.");
      note(evidence == Evidence::kPredicted, "Predicted: from a cost model. Nothing was run.");
    }
  }
  return notes;
}

}  // namespace moat::compare
