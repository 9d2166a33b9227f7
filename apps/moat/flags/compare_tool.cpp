#include <iostream>
#include <memory>

#include "compare/compare.h"
#include "flags/tool.h"

namespace moat {
namespace {

using compare::CompareOptions;

constexpr const char* kExamples = R"(Examples:
  moat compare examples/wafer.csv
  moat compare examples/wafer.csv examples/b200-fast-link.csv --prices examples/published-prices.csv
  moat compare moat.json vllm-runs/@16xH200 --price B300=6,H200=2.90 --max-ttft-ms 2000 --output report.html

Results are files of moat bench, moat plan, vLLM or SGLang, CSV tables, or folders of them.
End a name as in @8xB300 to say which GPUs it ran on.)";

std::vector<Flag> cost_flags(CompareOptions& options) {
  return {
      {"--price", "GPU=DOLLARS,...", "Prices of a GPU-hour, which override those in files",
       [&](const FlagValue& value) { options.prices.push_back(value.text()); }, /*repeats=*/true},
      {"--prices", "FILE", "A CSV of rents or costs of ownership, utilisation, spare nodes and fixed costs",
       [&](const FlagValue& value) { options.price_file = value.text(); }},
      {"--gpu", "NAME", "The GPU of results that do not name theirs",
       [&](const FlagValue& value) { options.hardware.gpu = value.text(); }},
      {"--gpus", "N", "The number of GPUs, likewise",
       [&](const FlagValue& value) { options.hardware.gpus = value.count(); }},
  };
}

std::vector<Flag> limit_flags(compare::Limits& limits) {
  const auto raise_speed = [&](double speed) {
    limits.min_user_tok_s = std::max(limits.min_user_tok_s.value_or(0), speed);
  };
  return {
      {"--max-ttft-ms", "MS", "The longest median time to the first token",
       [&](const FlagValue& value) { limits.max_ttft_ms = value.number(1e-3, 1e9); }},
      {"--max-tpot-ms", "MS", "The longest median time for each later token",
       [=](const FlagValue& value) { raise_speed(1000 / value.number(1e-3, 1e9)); }},
      {"--min-user-speed", "TOK_S", "The same limit, as tokens a second for each user",
       [=](const FlagValue& value) { raise_speed(value.number(1e-3, 1e9)); }},
  };
}

std::vector<Flag> output_flags(CompareOptions& options) {
  return {
      {"--format", "FORMAT", "table, markdown, csv or html; by default it follows --output's extension",
       [&](const FlagValue& value) {
         using enum compare::Format;
         options.format = value.one_of<compare::Format>(
             {{"table", kTerminal}, {"markdown", kMarkdown}, {"csv", kCsv}, {"html", kHtml}});
       }},
      {"--output", "FILE", "Write the report here", [&](const FlagValue& value) { options.output = value.text(); }},
  };
}

}  // namespace

Tool compare_tool() {
  const auto options = std::make_shared<CompareOptions>();
  return {.name = "compare",
          .summary = "Rank deployments by cost, from results and prices",
          .examples = kExamples,
          .words_name = "RESULTS",
          .groups = {{"Cost", cost_flags(*options)},
                     {"Latency limits", limit_flags(options->limits)},
                     {"Report", output_flags(*options)}},
          .run = [options](const std::vector<std::string>& words) {
            options->results = words;
            compare::run_compare(*options, std::cout);
            return 0;
          }};
}

}  // namespace moat
