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
  moat plan --gpu H200 --gpus 1 --host-memory 2TB
  moat plan --gpu B300 --gpus 8 --engine sglang --kv-cache-dtype fp8 --proposals 7
  moat plan --users 500 --input-tokens 8k --max-ttft-ms 3000 --min-user-speed 30 --price H200=2.50
  moat plan --points runs.csv

With --gpus it describes that deployment, and without, it seeks the cheapest. See docs/plan.md.)";

// The memory flags of `moat serve` write to the command line.
struct Options {
  Question question;
  CommandLine serving;
  std::vector<std::string> calibration_files;
  // The last that was given of each kind, if any.
  const char* deployment_flag = nullptr;
  const char* load_flag = nullptr;
};

std::vector<Flag> noting_use(std::vector<Flag> flags, const char*& last_used) {
  for (Flag& flag : flags) {
    flag.apply = [&last_used, original = flag](const FlagValue& value) {
      original.apply(value);
      last_used = original.name;
    };
  }
  return flags;
}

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
  };
}

std::vector<Flag> host_flags(plan::HostSpec& host) {
  const auto rate = [](double& target, double unit) {
    return [&target, unit](const FlagValue& value) { target = unit * value.number(0.01, 1e5); };
  };
  return {
      {"--host-memory", "SIZE", "A node's RAM, as in 2TB, for experts that the GPUs cannot hold",
       [&](const FlagValue& value) { host.memory_bytes = value.bytes(); }},
      {"--host-gb-per-s", "RATE", "What its CPUs read from RAM; 400 by default", rate(host.bytes_per_second, 1e9)},
      {"--host-tflops", "RATE", "What they compute; 10 by default", rate(host.flops_per_second, 1e12)},
      {"--pcie-gb-per-s", "RATE", "From RAM to each GPU; 50 by default", rate(host.pcie_bytes_per_second, 1e9)},
      {"--disk-gb-per-s", "RATE", "From the checkpoint's disks; 10 by default", rate(host.disk_bytes_per_second, 1e9)},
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
      {"--requests", "N", "In the run to predict, with --gpus and --users; 5 a user by default",
       [&](const FlagValue& value) { question.load.requests = static_cast<int32_t>(value.count(kMaxTokens)); }},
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
      {"--mooncake", "FILE", "Replay this trace, and print the prefix cache's hit rate with each tier",
       [&](const FlagValue& value) { options.question.trace_file = value.text(); }},
      {"--calibrate", "FILE", "Learn from a CSV like that, or from JSON results of this deployment",
       [&](const FlagValue& value) { options.calibration_files.push_back(value.text()); }, /*repeats=*/true},
      {"--gpu-file", "FILE", "A CSV of more GPUs, or of other figures and prices for known ones",
       [&](const FlagValue& value) { options.question.gpu_files.push_back(value.text()); }, /*repeats=*/true},
      {"--format", "FORMAT", "table, or csv for moat compare",
       [&](const FlagValue& value) {
         options.question.prints_csv = value.one_of<bool>({{"table", false}, {"csv", true}});
       }},
  };
}

int32_t whole(double value, int32_t most) {
  return static_cast<int32_t>(std::clamp<double>(std::round(value), 1, most));
}

std::optional<double> seconds(std::optional<double> ms) { return ms > 0 ? std::optional(*ms / 1e3) : std::nullopt; }

void add_runs(const compare::Deployment& deployment, const std::string& file, Question& question) {
  const compare::Workload& workload = deployment.setup.workload;
  require(workload.pattern.empty(), "{} is of a {} workload; calibrate on lone requests that share no prefix", file,
          workload.pattern);
  for (const std::string_view engine : {"moat", "sglang", "vllm"}) {
    require(deployment.setup.engine != engine || engine == plan::engine_name(question.settings.engine),
            "{0} ran on {1}; give --engine {1}", file, engine);
  }
  for (const compare::LoadPoint& point : deployment.points) {
    if (!point.concurrency || !workload.input_tokens || !workload.output_tokens) continue;
    plan::Load load{whole(*workload.input_tokens, kMaxTokens), whole(*workload.output_tokens, kMaxTokens),
                    whole(*point.concurrency, plan::kMaxUsers)};
    if (point.requests) load.requests = whole(*point.requests, kMaxTokens);
    question.calibration_runs.push_back(
        {load, {point.output_tok_s, seconds(point.ttft_ms), seconds(point.tpot_ms)}, point.accept_length});
  }
}

void add_calibration(const std::string& file, Question& question) {
  const bool is_json = name_key(std::filesystem::path(file).extension().string()).starts_with("json");
  if (!is_json && !std::filesystem::is_directory(file)) return question.calibration_tables.push_back(file);
  require(question.gpus && !question.gpu_names.empty(), "to learn from {}, say with --gpu and --gpus what it ran on",
          file);
  const compare::Results results = compare::read_results({&file, 1}, {question.gpu_names.front(), *question.gpus});
  const size_t runs_before = question.calibration_runs.size();
  for (const compare::Deployment& deployment : results.deployments) add_runs(deployment, file, question);
  for (const auto& [input_tokens, ttft_ms] : results.cold_prefills) {
    question.calibration_runs.push_back(
        {{.input_tokens = whole(input_tokens, kMaxTokens), .output_tokens = 1, .requests = 1},
         {.ttft_seconds = seconds(ttft_ms)}});
  }
  require(question.calibration_runs.size() > runs_before, "{} has no run with a fixed number of users", file);
}

int run_plan(Options& options, const std::vector<std::string>& words) {
  Question& question = options.question;
  if (words.size() > 1)
    throw InputError("{} is not a flag of moat plan; see moat plan --help", quoted_excerpt(words[1]));
  require(!question.load.requests || (question.gpus && question.users), "--requests needs --gpus and --users");
  if (!words.empty()) question.model = words.front();
  question.settings.options = options.serving.engine;
  for (const std::string& file : options.calibration_files) add_calibration(file, question);
  // Beside a table of points, flags can only say what the results to calibrate on came from.
  for (const char* flag : {options.load_flag, question.calibration_runs.empty() ? options.deployment_flag : nullptr}) {
    require(question.points_file.empty() || flag == nullptr, "{} cannot go with --points; put it in the table",
            flag ? flag : "");
  }
  require(question.trace_file.empty() ||
              (options.load_flag == nullptr && question.points_file.empty() && !question.prints_csv),
          "--mooncake gives the load and prints a table; leave out other loads, --points and --format");
  return plan::answer(question, std::cout, std::cerr);
}

}  // namespace

Tool plan_tool() {
  const auto options = std::make_shared<Options>();
  return {.name = "plan",
          .summary = "Predict a deployment's fit, speed and cost, or find the cheapest",
          .examples = kExamples,
          .words_name = "MODEL",
          .groups = {{"Model and engine", noting_use(software_flags(options->question), options->deployment_flag)},
                     {"Hardware", noting_use(hardware_flags(options->question), options->deployment_flag)},
                     {"Experts in RAM and on disk",
                      noting_use(host_flags(options->question.settings.host), options->deployment_flag)},
                     {"Memory and batching", noting_use(memory_flags(options->serving), options->deployment_flag)},
                     {"Prefix tiers, with --mooncake", prefix_tier_flags(options->serving.engine.prefix_tiers)},
                     {"Load and limits", noting_use(load_flags(options->question), options->load_flag)},
                     {"Files", file_flags(*options)}},
          .run = [options](const std::vector<std::string>& words) { return run_plan(*options, words); }};
}

}  // namespace moat
