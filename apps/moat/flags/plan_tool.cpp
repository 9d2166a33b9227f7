#include <cmath>
#include <iostream>
#include <memory>

#include "base/error.h"
#include "compare/read_results.h"
#include "flags/tool.h"
#include "plan/command.h"
#include "text/typed_number.h"
#include "text/utf8.h"

namespace moat {
namespace {

using plan::Question;

constexpr int32_t kMaxTokens = 1 << 24;

constexpr const char* kExamples = R"(Examples:
  moat plan --model kimi-k3 --gpu MI355X --gpus 8
  moat plan --gpu B300 --gpus 8 --engine sglang --kv-cache-dtype fp8 --proposals 7
  moat plan --users 500 --input-tokens 8k --max-ttft-ms 3000 --min-user-speed 30 --price H200=2.50
  moat plan --points runs.csv

With --gpus it describes that deployment, and without, it seeks the cheapest. See docs/plan.md.)";

// The memory flags of `moat serve` write to the command line.
struct Options {
  Question question;
  CommandLine serving;
  std::vector<std::string> calibration_files;
};

int32_t gpu_count(const FlagValue& value) { return static_cast<int32_t>(value.count(plan::kMaxGpus)); }

std::vector<Flag> software_flags(Question& question) {
  return {
      {"--model", "MODEL", "A name, a config.json or a folder; kimi-k3 by default",
       [&](const FlagValue& value) { question.model = value.text(); }},
      {"--weights", "FORMAT", "bf16, fp8 or fp4, if not as the name or the config says",
       [&](const FlagValue& value) {
         using enum plan::Precision;
         question.weights = value.one_of<plan::Precision>({{"bf16", kBf16}, {"fp8", kFp8}, {"fp4", kFp4}});
       }},
      {"--engine", "NAME", "moat (the default), sglang or vllm",
       [&](const FlagValue& value) {
         using enum plan::EngineKind;
         question.settings.engine =
             value.one_of<plan::EngineKind>({{"moat", kMoat}, {"sglang", kSglang}, {"vllm", kVllm}});
       }},
      {"--proposals", "N", "Draft tokens in a step; 0 for no speculation",
       [&](const FlagValue& value) {
         question.space.proposals = static_cast<int32_t>(value.integer(0, kMaxProposals));
       }},
      {"--accept-length", "TOKENS", "What a step then yields; 3.84 for 7 proposals by default",
       [&](const FlagValue& value) { question.settings.accept_length = value.number(1, kMaxProposals + 1); }},
  };
}

void add_price(const FlagValue& value, Question& question) {
  const size_t sign = value.text().find('=');
  if (sign == std::string::npos) value.expect("GPU=DOLLARS, as in H200=2.90");
  const double dollars = parse_typed_number(value.text().substr(sign + 1), DecimalMark::kPoint);
  if (dollars <= 0) value.expect("a price above 0");
  question.prices.emplace_back(value.text().substr(0, sign), dollars);
}

std::vector<Flag> hardware_flags(Question& question) {
  return {
      {"--gpu", "NAME,...", "The GPU, or those to search among",
       [&](const FlagValue& value) {
         for (const FlagValue& name : value.split_at_commas()) question.gpu_names.push_back(name.text());
       },
       /*repeats=*/true},
      {"--gpus", "N", "GPUs in one server", [&](const FlagValue& value) { question.gpus = gpu_count(value); }},
      {"--tp-size", "N", "Ranks that share each layer",
       [&](const FlagValue& value) { question.space.tp = gpu_count(value); }},
      {"--pp-size", "N", "Pipeline stages", [&](const FlagValue& value) { question.space.pp = gpu_count(value); }},
      {"--dcp-size", "N", "Ranks that share out the cache",
       [&](const FlagValue& value) { question.space.dcp = gpu_count(value); }},
      {"--dp-size", "N", "For other engines: groups of ranks that attend for their own requests",
       [&](const FlagValue& value) { question.settings.dp = gpu_count(value); }},
      {"--enable-expert-parallel", nullptr, "For other engines: each rank holds whole experts",
       [&](const FlagValue&) { question.settings.has_expert_parallelism = true; }},
      {"--link-gbps", "RATE", "Gb/s from one node to the others; all of its NICs by default",
       [&](const FlagValue& value) { question.settings.link_bits_per_second = 1e9 * value.number(0.1, 1e6); }},
      {"--price", "GPU=DOLLARS,...", "Prices of a GPU-hour",
       [&](const FlagValue& value) {
         for (const FlagValue& price : value.split_at_commas()) add_price(price, question);
       },
       /*repeats=*/true},
      {"--gpu-file", "FILE", "A CSV of more GPUs, or of other figures and prices for known ones",
       [&](const FlagValue& value) { question.gpu_files.push_back(value.text()); }, /*repeats=*/true},
  };
}

std::vector<Flag> load_flags(Question& question) {
  const auto limit_tpot = [&](double seconds) {
    question.limits.tpot_seconds = std::min(question.limits.tpot_seconds.value_or(seconds), seconds);
  };
  return {
      {"--input-tokens", "N", "In each prompt; 1024 by default",
       [&](const FlagValue& value) { question.load.input_tokens = static_cast<int32_t>(value.count(kMaxTokens)); }},
      {"--output-tokens", "N", "In each reply; 1024 by default",
       [&](const FlagValue& value) { question.load.output_tokens = static_cast<int32_t>(value.count(kMaxTokens)); }},
      {"--users", "N", "Requests in progress at once, over all servers",
       [&](const FlagValue& value) {
         question.users = static_cast<int32_t>(value.count(question.gpus ? plan::kMaxUsers : kMaxTokens));
       }},
      {"--max-ttft-ms", "MS", "The longest median time to the first token",
       [&](const FlagValue& value) { question.limits.ttft_seconds = value.number(1e-3, 1e9) / 1e3; }},
      {"--max-tpot-ms", "MS", "The longest median time for each later token",
       [=](const FlagValue& value) { limit_tpot(value.number(1e-3, 1e9) / 1e3); }},
      {"--min-user-speed", "TOK_S", "The same limit, as tokens a second for each user",
       [=](const FlagValue& value) { limit_tpot(1 / value.number(1e-3, 1e9)); }},
  };
}

std::vector<Flag> file_flags(Options& options) {
  return {
      {"--points", "FILE", "Print this CSV of deployments and loads, with predictions added",
       [&](const FlagValue& value) { options.question.points_file = value.text(); }},
      {"--calibrate", "FILE", "Learn from a CSV like that, or from JSON results of this deployment",
       [&](const FlagValue& value) { options.calibration_files.push_back(value.text()); }, /*repeats=*/true},
      {"--format", "FORMAT", "table, or csv for moat compare",
       [&](const FlagValue& value) {
         options.question.prints_csv = value.one_of<bool>({{"table", false}, {"csv", true}});
       }},
  };
}

void add_calibration(const std::string& file, Question& question) {
  if (!file.ends_with(".json") && !file.ends_with(".jsonl")) return question.calibration_tables.push_back(file);
  require(question.gpus && !question.gpu_names.empty(), "to learn from {}, say with --gpu and --gpus what it ran on",
          file);
  const auto whole = [](double value, int32_t most) {
    return static_cast<int32_t>(std::clamp<double>(std::round(value), 1, most));
  };
  const auto seconds = [](std::optional<double> ms) { return ms > 0 ? std::optional(*ms / 1e3) : std::nullopt; };
  const compare::Results results = compare::read_results({&file, 1}, {question.gpu_names.front(), *question.gpus});
  for (const auto& [setup, points] : results.deployments) {
    const compare::Workload& workload = setup.workload;
    for (const compare::LoadPoint& point : points) {
      if (!point.concurrency || !workload.input_tokens || !workload.output_tokens) continue;
      question.calibration_runs.push_back(
          {{whole(*workload.input_tokens, kMaxTokens), whole(*workload.output_tokens, kMaxTokens),
            whole(*point.concurrency, plan::kMaxUsers)},
           {point.output_tok_s, seconds(point.ttft_ms), seconds(point.tpot_ms)}});
    }
  }
  require(!question.calibration_runs.empty(), "{} has no run with a fixed number of users", file);
}

int run_plan(Options& options, const std::vector<std::string>& words) {
  Question& question = options.question;
  if (words.size() > 1)
    throw InputError("{} is not a flag of moat plan; see moat plan --help", quoted_excerpt(words[1]));
  if (!words.empty()) question.model = words.front();
  question.settings.options = options.serving.engine;
  for (const std::string& file : options.calibration_files) add_calibration(file, question);
  return plan::answer(question, std::cout, std::cerr);
}

}  // namespace

Tool plan_tool() {
  const auto options = std::make_shared<Options>();
  return {.name = "plan",
          .summary = "Predict a deployment's fit, speed and cost, or find the cheapest",
          .examples = kExamples,
          .words_name = "MODEL",
          .groups = {{"Model and engine", software_flags(options->question)},
                     {"Hardware", hardware_flags(options->question)},
                     {"Memory and batching", memory_flags(options->serving)},
                     {"Load and limits", load_flags(options->question)},
                     {"Files", file_flags(*options)}},
          .run = [options](const std::vector<std::string>& words) { return run_plan(*options, words); }};
}

}  // namespace moat
