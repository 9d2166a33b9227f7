#include <nlohmann/json.hpp>

#include "loadgen/report.h"

namespace moat::loadgen {
namespace {

using Json = nlohmann::ordered_json;

constexpr int kFormatVersion = 1;

template <typename T>
Json or_null(const std::optional<T>& value) {
  return value ? Json(*value) : Json();
}

Json or_null(const std::string& text) { return text.empty() ? Json() : Json(text); }

Json or_null(const std::optional<Spread>& spread) {
  if (!spread) return nullptr;
  return {{"mean", spread->mean}, {"min", spread->least}, {"median", spread->median},
          {"p90", spread->p90},   {"p99", spread->p99},   {"max", spread->most}};
}

Json load_json(const Load& load) {
  return {{"concurrency", or_null(load.concurrency)}, {"request_rate", or_null(load.request_rate)}};
}

Json run_json(const Summary& run) {
  Json errors = Json::object();
  for (const auto& [kind, seen] : run.errors) errors[kind] = seen.count;
  Json json = {{"kind", run.is_cold_prefill ? "cold_prefill" : "load"}};
  json.update(load_json(run.load));
  json.update(Json{
      {"repeat", run.repeat},
      {"complete", run.is_complete},
      {"duration_s", run.seconds},
      {"completed", run.completed},
      {"failed", run.failed},
      {"errors", errors},
      {"input_tokens", run.per_request(run.input_tokens)},
      {"output_tokens", run.per_request(run.output_tokens)},
      {"request_s", run.per_second(run.completed)},
      {"output_tok_s", run.per_second(run.output_tokens)},
      {"steady_output_tok_s", or_null(run.steady_output_rate)},
      {"total_tok_s", run.per_second(run.input_tokens + run.output_tokens)},
      {"share_within_limits", or_null(run.share_within_limits)},
      {"ttft_ms", or_null(run.ttft_ms)},
      {"ttfa_ms", or_null(run.ttfa_ms)},
      {"tpot_ms", or_null(run.tpot_ms)},
      {"e2e_ms", or_null(run.e2e_ms)},
      {"user_tok_s", or_null(run.user_rate)},
      {"short_ttft_ms", or_null(run.short_ttft_ms)},
      {"long_ttft_ms", or_null(run.long_ttft_ms)},
      {"cache_hit_rate", or_null(run.cache_hit_rate)},
      {"accept_length", or_null(run.accept_length)},
      {"memory_bytes", or_null(run.memory_bytes)},
      {"joules_per_token", or_null(run.joules_per_token)},
      {"warnings", run.warnings},
  });
  return json;
}

Json server_json(const ServerInfo& server, const ServerOptions& options) {
  return {{"url", server.url},
          {"model", server.model},
          {"engine", or_null(server.engine)},
          {"version", or_null(server.version)},
          {"device", or_null(server.device)},
          {"rehearsal", server.is_rehearsal},
          {"max_context", or_null(server.max_context)},
          {"gpu", or_null(options.gpu)},
          {"gpus", or_null(options.gpus)},
          {"settings", server.settings}};
}

Json workload_json(const WorkloadOptions& workload, const BenchResult& result) {
  const bool is_from_file = !workload.sharegpt_file.empty() || !workload.mooncake_file.empty();
  return {{"name", result.workload_name},
          {"input_tokens", is_from_file ? Json() : Json(workload.input_tokens.mean())},
          {"output_tokens", is_from_file ? Json() : Json(workload.output_tokens.mean())},
          {"api", api_name(result.dialect.api)},
          {"ignore_eos", result.dialect.has_extensions}};
}

}  // namespace

std::string result_json(const BenchOptions& options, const BenchResult& result) {
  Json runs = Json::array();
  for (const Summary& run : result.runs) runs.push_back(run_json(run));
  const Json file = {{"format", "moat-bench"},
                     {"version", kFormatVersion},
                     {"date", result.date},
                     {"interrupted", result.was_interrupted},
                     {"arguments", options.arguments},
                     {"seed", options.seed},
                     {"server", server_json(result.server, options.server)},
                     {"workload", workload_json(options.workload, result)},
                     {"highest_load", result.highest_load ? load_json(*result.highest_load) : Json()},
                     {"runs", runs}};
  return file.dump(2, ' ', false, Json::error_handler_t::replace) + "\n";
}

}  // namespace moat::loadgen
