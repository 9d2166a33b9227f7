#include "flags/flag.h"

namespace moat {

std::vector<Flag> serve_flags(CommandLine& line) {
  ServeOptions& serve = line.serve;
  return {
      {"--host", "ADDRESS", "Where to listen; 127.0.0.1 by default",
       [&](const FlagValue& value) {
         if (value.text().empty()) value.expect("an address, as in 127.0.0.1");
         serve.listen.host = value.text();
       }},
      {"--port", "PORT", "8119 by default; 0 takes any free port",
       [&](const FlagValue& value) { serve.listen.port = static_cast<uint16_t>(value.integer(0, UINT16_MAX)); }},
      {"--served-model-name", "NAME", "Its names in the API; the model's own by default",
       [&](const FlagValue& value) { serve.model_names.push_back(value.text()); }, /*repeats=*/true,
       /*takes_several=*/true},
      {"--shutdown-timeout", "SECONDS", "How long requests may go on after SIGTERM; 30 by default",
       [&](const FlagValue& value) { serve.shutdown_seconds = value.number(0, 86400); }},
      {"--trace-file", "FILE", "With CUDA: at exit, write each kind of step's kernels as a trace for Perfetto",
       [&](const FlagValue& value) { serve.trace_file = value.text(); }},
  };
}

std::vector<Flag> run_flags(CommandLine& line) {
  RunOptions& run = line.run;
  Job& job = run.terminal.sampling;
  Conversation& opening = run.terminal.opening;
  return {
      {"--prompt", "TEXT", "Answer this and exit, if it is not given after the model",
       [&](const FlagValue& value) { run.prompt = value.text(); }},
      {"--system", "TEXT", "A system message",
       [&](const FlagValue& value) { opening.messages = {{.role = Role::kSystem, .content = {value.text()}}}; }},
      {"--raw", nullptr, "Continue the prompt as plain text, with no chat format",
       [&](const FlagValue&) { run.is_raw = true; }},
      {"--reasoning-effort", "LEVEL", "none, low, high or max (the default)",
       [&](const FlagValue& value) {
         using enum ThinkingEffort;
         opening.thinking =
             value.one_of<ThinkingEffort>({{"none", kOff}, {"low", kLow}, {"high", kHigh}, {"max", kMax}});
       }},
      {"--max-tokens", "N", "The longest reply", [&](const FlagValue& value) { job.max_tokens = value.count(); }},
      {"--temperature", "T", "1 by default; 0 is greedy",
       [&](const FlagValue& value) { job.sampler.temperature = static_cast<float>(value.number(0, kMaxTemperature)); }},
      {"--top-p", "P", "1 by default",
       [&](const FlagValue& value) { job.sampler.top_p = static_cast<float>(value.number(0, 1)); }},
      {"--seed", "N", "For a repeatable reply",
       [&](const FlagValue& value) { job.seed = value.integer(INT64_MIN, INT64_MAX); }},
  };
}

}  // namespace moat
