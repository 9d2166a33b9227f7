#include "base/error.h"
#include "compare/read_results.h"
#include "text/csv.h"
#include "text/utf8.h"

namespace moat::compare {
namespace {

constexpr std::string_view kColumns[] = {
    "name",          "model",       "gpu",          "gpus",    "evidence", "price_per_gpu_hour",    "input_tokens",
    "output_tokens", "concurrency", "output_tok_s", "ttft_ms", "tpot_ms",  "predicted_output_tok_s"};

// All that tells deployments on the same GPUs apart.
std::string describe(const CsvTable& table, const CsvRow& row) {
  std::string name;
  const auto add = [&](const std::string& word) { name += (name.empty() || word.empty() ? "" : " ") + word; };
  add(table.text(row, "engine"));
  for (const auto& [column, label] :
       {std::pair("tp", "TP"), {"ep", "EP"}, {"dp", "DP"}, {"pp", "PP"}, {"dcp", "DCP"}}) {
    if (const int degree = table.whole_number(row, column).value_or(1); degree > 1) add(label + std::to_string(degree));
  }
  for (const std::string_view column : {"kv_dtype", "speculation"}) {
    const std::string word = table.text(row, column);
    if (name_key(word) != "auto" && name_key(word) != "none") add(word);
  }
  return name;
}

Evidence evidence_of(const CsvTable& table, const CsvRow& row) {
  const std::string word = table.text(row, "evidence");
  if (word.empty()) return Evidence::kMeasured;
  for (const Evidence evidence : {Evidence::kMeasured, Evidence::kRehearsed, Evidence::kPredicted}) {
    if (name_key(word) == evidence_name(evidence)) return evidence;
  }
  throw InputError("{}: evidence is {}; write measured, rehearsed or predicted", table.place(row),
                   quoted_excerpt(word));
}

Setup read_setup(const ResultFile& file, const CsvTable& table, const CsvRow& row) {
  const std::string name = table.text(row, "name");
  return {.name = name.empty() ? describe(table, row) : name,
          .hardware = file.hardware({table.text(row, "gpu"), table.whole_number(row, "gpus").value_or(0)}),
          .evidence = evidence_of(table, row),
          .workload = {table.text(row, "model"), table.number(row, "input_tokens"), table.number(row, "output_tokens")},
          .price_per_gpu_hour = table.number(row, "price_per_gpu_hour")};
}

}  // namespace

void read_csv_results(const ResultFile& file, Results& results) {
  const CsvTable table(file.bytes, file.path, kColumns);
  require(table.has("output_tok_s") || table.has("predicted_output_tok_s"),
          "{} has no column output_tok_s, the output tokens a second of the whole deployment", file.path);
  for (const char* cost : {"utilization", "utilisation", "spare_nodes", "fixed_monthly", "purchase_price_per_gpu"}) {
    require(!table.has(cost), "{}: move the column {} to a price list, and give that to --prices", file.path, cost);
  }
  int skipped = 0;
  int first_skipped = 0;
  for (const CsvRow& row : table.rows()) {
    bool is_used = false;
    for (const std::string prefix : {"", "predicted_"}) {
      const std::optional<double> throughput = table.number(row, prefix + "output_tok_s");
      if (!throughput) continue;
      Setup setup = read_setup(file, table, row);
      if (!prefix.empty()) setup.evidence = Evidence::kPredicted;
      const LoadPoint point{*throughput, table.number(row, "concurrency"), table.number(row, prefix + "ttft_ms"),
                            table.number(row, prefix + "tpot_ms")};
      results.add(setup, point, table.place(row));
      is_used = true;
    }
    if (!is_used && skipped++ == 0) first_skipped = row.line;
  }
  if (skipped == 0) return;
  results.notes.push_back(fmt::format("{}, line {}{}: left out, for want of a throughput.", file.path, first_skipped,
                                      skipped > 1 ? fmt::format(" and {} more", skipped - 1) : ""));
}

}  // namespace moat::compare
