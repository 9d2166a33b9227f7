#include <algorithm>
#include <filesystem>
#include <map>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "compare/read_results.h"
#include "text/json.h"
#include "text/typed_number.h"

namespace moat::compare {
namespace {

using Json = nlohmann::json;

// The throughput of a run that lost more is not one to plan on.
constexpr double kMaxFailedShare = 0.01;

// An object of a result file. An absent or null member gives nothing.
struct Record {
  const Json& json;
  std::string place;

  const Json& member(const char* key) const {
    static const Json kNull;
    const auto found = json.find(key);
    return found == json.end() ? kNull : *found;
  }
  Record operator[](const char* key) const { return {member(key), place}; }

  std::string text(const char* key) const { return member(key).is_string() ? member(key).get<std::string>() : ""; }

  // vLLM writes the values of --metadata as strings.
  std::optional<double> number(const char* key) const {
    const Json& value = member(key);
    if (value.is_null()) return std::nullopt;
    if (value.is_number()) return value.get<double>();
    try {
      return parse_typed_number(text(key), DecimalMark::kUnknown);
    } catch (const InputError&) {
      throw InputError("{}: {} is not a number", place, key);
    }
  }

  Hardware hardware() const {
    const double gpus = number("gpus").value_or(0);
    require(gpus >= 0 && gpus <= INT32_MAX && gpus == std::floor(gpus), "{}: gpus is not a whole number", place);
    return {text("gpu"), static_cast<int>(gpus)};
  }
};

// Python writes Infinity and NaN, which are not JSON. Also finds where each top-level value starts.
std::vector<std::pair<int, std::string>> split_values(std::string_view text) {
  std::vector<std::pair<int, std::string>> values;
  int line = 1;
  int depth = 0;
  bool is_in_string = false;
  for (size_t i = 0; i < text.size(); ++i) {
    const char c = text[i];
    line += c == '\n' ? 1 : 0;
    if (depth == 0 && (c == '{' || c == '[')) values.emplace_back(line, "");
    if (values.empty()) continue;
    std::string& value = values.back().second;
    const std::string_view rest = text.substr(i);
    const size_t word = rest.starts_with("-Infinity")  ? 9
                        : rest.starts_with("Infinity") ? 8
                                                       : rest.starts_with("NaN") * 3;
    if (word > 0 && !is_in_string) {
      value += "null";
      i += word - 1;
      continue;
    }
    value += c;
    if (is_in_string && c == '\\' && i + 1 < text.size()) value += text[++i];
    is_in_string ^= c == '"';
    if (!is_in_string) depth += (c == '{' || c == '[') - (c == '}' || c == ']');
  }
  return values;
}

bool is_sound(const Record& run, Results& results) {
  const double completed = run.number("completed").value_or(1);
  const double failed = run.number("failed").value_or(run.number("num_prompts").value_or(completed) - completed);
  if (completed > 0 && failed <= kMaxFailedShare * (completed + failed)) return true;
  results.notes.push_back(
      fmt::format("{}: left out a run in which {} requests failed and {} finished.", run.place, failed, completed));
  return false;
}

// These tools write 0 for a latency that they could not measure.
std::optional<double> latency(const Record& run, std::initializer_list<const char*> keys) {
  for (const char* key : keys) {
    if (const auto value = run.number(key); value && *value != 0) return value;
  }
  return std::nullopt;
}

void read_engine_run(const ResultFile& file, const Record& run, Results& results) {
  const std::optional<double> throughput = run.number("output_throughput");
  require(throughput.has_value(), "{} is not a result of moat bench, vLLM or SGLang: it has no output_throughput",
          run.place);
  if (!is_sound(run, results)) return;
  const auto mean = [&](const char* total) -> std::optional<double> {
    if (!run.number(total) || !run.number("completed")) return std::nullopt;
    return *run.number(total) / *run.number("completed");
  };

  // vLLM's sweep is a folder of files, and SGLang's a file of lines.
  const std::filesystem::path path = std::filesystem::absolute(file.path).lexically_normal();
  const bool is_vllm = run.json.contains("model_id");
  Setup setup{.name = is_vllm ? "vLLM " + path.parent_path().filename().string() : "SGLang " + path.stem().string(),
              .hardware = file.hardware(run.hardware()),
              .workload = {is_vllm ? run.text("model_id") : run["server_info"].text("model_path"),
                           mean("total_input_tokens"), mean("total_output_tokens")}};
  if (!run.text("label").empty()) setup.name = run.text("label");

  // The gap between chunks is no TPOT, but older versions of SGLang give the parts of one.
  LoadPoint point{*throughput,
                  run.number("max_concurrency"),
                  latency(run, {"median_ttft_ms", "mean_ttft_ms"}),
                  latency(run, {"median_tpot_ms", "mean_tpot_ms"}),
                  run.number("completed"),
                  latency(run, {"accept_length"})};
  const std::optional<double> whole_ms = latency(run, {"mean_e2e_latency_ms"});
  const double later_tokens = setup.workload.output_tokens.value_or(0) - 1;
  if (!point.tpot_ms && point.ttft_ms && whole_ms > point.ttft_ms && later_tokens > 0) {
    point.tpot_ms = (*whole_ms - *point.ttft_ms) / later_tokens;
  }
  results.add(setup, point, run.place);
}

// The mean over repeats, so that the peak is not the luckiest run.
template <typename Read>
std::optional<double> mean_of(const std::vector<Record>& runs, Read read) {
  double sum = 0;
  for (const Record& run : runs) {
    const std::optional<double> value = read(run);
    if (!value) return std::nullopt;
    sum += *value;
  }
  return sum / static_cast<double>(runs.size());
}

void read_moat_result(const ResultFile& file, const Record& result, Results& results) {
  require(result.number("version") == 1, "{} is from another version of moat bench; use that version's compare",
          result.place);
  std::map<std::pair<std::optional<double>, std::optional<double>>, std::vector<Record>> loads;
  for (const Json& json : result.member("runs")) {
    const Record run{json, result.place};
    if (run.member("complete") != true || !is_sound(run, results)) continue;
    if (run.text("kind") == "load") {
      loads[{run.number("concurrency"), run.number("request_rate")}].push_back(run);
    } else if (const auto ttft_ms = latency(run["ttft_ms"], {"median"});
               ttft_ms && run.text("kind") == "cold_prefill") {
      results.cold_prefills.push_back({run.number("input_tokens").value_or(0), *ttft_ms});
    }
  }
  if (loads.empty()) results.notes.push_back(result.place + ": left out, for want of a complete run under load.");

  const Record server = result["server"];
  Setup setup{.name = std::filesystem::path(file.path).stem(),
              .hardware = file.hardware(server.hardware()),
              .evidence = server.member("rehearsal") == true ? Evidence::kRehearsed : Evidence::kMeasured,
              .engine = server.text("engine")};
  const std::string pattern = result["workload"].text("name");
  for (const auto& load : loads) {
    const auto mean = [&](const char* key) { return mean_of(load.second, [&](auto& run) { return run.number(key); }); };
    const auto median = [&](const char* key) {
      return mean_of(load.second, [&](auto& run) { return latency(run[key], {"median"}); });
    };
    setup.workload = {server.text("model"), mean("input_tokens"), mean("output_tokens"),
                      pattern == "synthetic" ? "" : pattern};
    results.add(setup,
                {mean("output_tok_s").value_or(0), load.first.first, median("ttft_ms"), median("tpot_ms"),
                 mean("completed"), mean("accept_length")},
                result.place);
  }
}

}  // namespace

void read_json_results(const ResultFile& file, Results& results) {
  for (const auto& [line, text] : split_values(file.bytes)) {
    const std::string place = fmt::format("{}, line {}", file.path, line);
    Json value;
    try {
      value = parse_json(text);
    } catch (const InputError& error) {
      throw InputError("{}: {}", place, error.what());
    }
    if (!value.is_array()) value = Json::array({std::move(value)});
    for (const Json& json : value) {
      const Record record{json, place};
      (record.text("format") == "moat-bench" ? read_moat_result : read_engine_run)(file, record, results);
    }
  }
}

}  // namespace moat::compare
