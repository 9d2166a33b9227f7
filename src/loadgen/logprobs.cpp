// Each prompt is continued greedily, which tests decoding, and the whole text is then scored, which tests prefill. How
// far the trusted server's two passes differ from each other shows how large rounding is for its model.
#include <algorithm>
#include <array>
#include <cmath>
#include <ostream>

#include "base/error.h"
#include "loadgen/json_file.h"
#include "loadgen/json_reading.h"
#include "loadgen/prose.h"
#include "loadgen/summary.h"
#include "loadgen/verify.h"
#include "text/utf8.h"

namespace moat::loadgen {
namespace {

using nlohmann::json;

constexpr std::string_view kFormat = "moat-logprobs";
constexpr int kFormatVersion = 1;
constexpr int kContinuationTokens = 64;
constexpr int kRivals = 5;
// The mean difference, in nats, may be the larger of a floor and a multiple of the trusted server's own.
constexpr double kLeastLimit = 0.03;
constexpr double kNoiseMultiple = 4;
constexpr double kOnePromptMultiple = 3;  // a single prompt's mean is noisier

std::vector<std::string> fixed_prompts() {
  return {
      "The tide rises twice a day because",
      "def merge_sorted(left, right):\n    \"\"\"Merge two sorted lists into one.\"\"\"\n",
      "Question: A train covers 180 km in 2.5 hours. How far does it go in 4 hours?\nAnswer:",
      "长江是中国最长的河流，它发源于",
      "{\"name\": \"Ada\", \"languages\": [\"English\", \"French\"], \"address\": {",
      "Sehr geehrte Frau Weber,\n\nvielen Dank für Ihre Nachricht vom 3. März.",
      "#include <stdio.h>\n\nint main(void) {\n    for (int i = 0;",
      make_prose(1, 1500) + "\n\nIn short, this passage",  // crosses pages and chunks
  };
}

// Gives the "logprobs" of the reply, with its "text".
json complete(const Endpoint& endpoint, const std::string& prompt, bool scores_prompt) {
  const json request = {{"model", endpoint.info().model},
                        {"prompt", prompt},
                        {"temperature", 0},
                        {"echo", scores_prompt},
                        {"logprobs", scores_prompt ? 1 : kRivals},
                        {"max_tokens", scores_prompt ? 1 : kContinuationTokens}};
  const json reply =
      parse_json_at(endpoint.post("/completions", request.dump(-1, ' ', false, json::error_handler_t::replace)),
                    "the server's reply");
  const json& choice = first_item(member(reply, "choices"));
  const json& logprobs = member(choice, "logprobs");
  json values = member(logprobs, "token_logprobs");
  require(values.is_array(), "the server gave no log-probabilities; its /v1/completions must honour logprobs and echo");
  if (scores_prompt) {
    const size_t prompt_tokens = count_of(member(member(reply, "usage"), "prompt_tokens")).value_or(0);
    require(prompt_tokens > 1 && values.size() >= prompt_tokens,
            "the server did not score the prompt; it must honour echo");
    values.get_ref<json::array_t&>().resize(prompt_tokens);
    return {{"values", values}};
  }
  return {{"text", text_of(member(choice, "text"))},
          {"tokens", member(logprobs, "tokens")},
          {"values", values},
          {"rivals", member(logprobs, "top_logprobs")}};
}

const json& item(const json& list, size_t index) {
  return list.is_array() && index < list.size() ? list[index] : member(list, "");
}

// A number against its absence, as for a NaN, counts as far off.
double distance(const json& a, const json& b) {
  constexpr double kFar = 10;
  if (a.is_number() && b.is_number()) return std::abs(a.get<double>() - b.get<double>());
  return a.is_number() == b.is_number() ? 0 : kFar;
}

// Servers spell a part of a character in different ways.
bool is_whole_text(std::string_view token) {
  return !token.empty() && !token.starts_with("bytes:") && token.find("\uFFFD") == std::string_view::npos;
}

// Up to the first different token. That adds how much less likely the trusted server found it: little, for a near tie.
std::vector<double> decode_differences(const json& trusted, const json& tested) {
  std::vector<double> differences;
  for (size_t i = 0; i < std::min(member(trusted, "values").size(), member(tested, "values").size()); ++i) {
    const json& value = item(member(trusted, "values"), i);
    const std::string_view token = text_of(item(member(tested, "tokens"), i));
    const std::string_view trusted_token = text_of(item(member(trusted, "tokens"), i));
    if (!is_whole_text(token) || !is_whole_text(trusted_token)) break;
    differences.push_back(distance(value, item(member(tested, "values"), i)));
    if (token == trusted_token) continue;
    const json& rivals = item(member(trusted, "rivals"), i);
    if (rivals.is_object() && !rivals.empty()) {
      differences.push_back(distance(
          value, rivals.contains(token) ? member(rivals, token) : *std::min_element(rivals.begin(), rivals.end())));
    }
    break;
  }
  return differences;
}

// Pairs the last values of the two lists.
std::vector<double> tail_differences(const json& shorter, const json& longer) {
  std::vector<double> differences;
  for (size_t i = 0; i < shorter.size() && shorter.size() <= longer.size(); ++i) {
    differences.push_back(distance(item(shorter, i), item(longer, longer.size() - shorter.size() + i)));
  }
  return differences;
}

double mean_of(std::vector<double> values) { return spread_of(std::move(values)).value_or(Spread{}).mean; }

// The median over the prompts, since a continuation that tokenizes differently as text does not line up.
double own_noise(const json& prompts) {
  std::vector<double> means;
  for (const json& entry : prompts) {
    means.push_back(mean_of(
        tail_differences(member(member(entry, "decode"), "values"), member(member(entry, "prefill"), "values"))));
  }
  constexpr double kMostNoise = 0.1;  // past this, the trusted server is no measure of rounding
  return std::min(spread_of(std::move(means)).value_or(Spread{}).median, kMostNoise);
}

std::string whole_text(const json& entry) {
  return std::string(text_of(member(entry, "prompt"))).append(text_of(member(member(entry, "decode"), "text")));
}

}  // namespace

void record_logprobs(const Endpoint& endpoint, const std::filesystem::path& file, std::ostream& out) {
  json prompts = json::array();
  for (const std::string& prompt : fixed_prompts()) {
    json entry = {{"prompt", prompt}, {"decode", complete(endpoint, prompt, false)}};
    entry["prefill"] = complete(endpoint, whole_text(entry), true);
    prompts.push_back(std::move(entry));
  }
  const ServerInfo& server = endpoint.info();
  const json record = {{"format", kFormat},       {"version", kFormatVersion},        {"model", server.model},
                       {"engine", server.engine}, {"engine_version", server.version}, {"prompts", prompts}};
  write_whole_file(file, record.dump(-1, ' ', false, json::error_handler_t::replace) + "\n");
  out << fmt::format("Wrote {} prompts to {}. This server's decode and prefill differ by {:.4f} nats a token.\n",
                     prompts.size(), file.string(), own_noise(prompts));
}

bool check_logprobs(const Endpoint& endpoint, const std::filesystem::path& file, std::ostream& out) {
  const json record = parse_json_at(read_text_file(file), file.string());
  const json& prompts = member(record, "prompts");
  require(text_of(member(record, "format")) == kFormat && member(record, "version") == kFormatVersion &&
              prompts.is_array() && !prompts.empty(),
          "{} is not from this version's --record-logprobs", file.string());
  const double limit = std::max(kLeastLimit, kNoiseMultiple * own_noise(prompts));

  std::string fault;
  std::vector<double> prefill;
  std::vector<double> decode;
  out << "Mean difference in log-probability, in nats\n prefill  decode  prompt\n";
  for (const json& entry : prompts) {
    const std::string prompt(text_of(member(entry, "prompt")));
    const json& trusted = member(member(entry, "prefill"), "values");
    const json tested = complete(endpoint, whole_text(entry), true).at("values");
    if (tested.size() != trusted.size()) {
      out << fmt::format("Fault: {} has {} tokens here and {} in the record, so the tokenizers differ\n",
                         quoted_excerpt(prompt), tested.size(), trusted.size());
      return false;
    }
    const std::vector<double> scored = tail_differences(trusted, tested);
    const std::vector<double> decoded = decode_differences(member(entry, "decode"), complete(endpoint, prompt, false));
    prefill.insert(prefill.end(), scored.begin(), scored.end());
    decode.insert(decode.end(), decoded.begin(), decoded.end());
    if (mean_of(scored) > kOnePromptMultiple * limit) fault = "prefill of " + quoted_excerpt(prompt);
    out << fmt::format("{:8.4f}{:8.4f}  {}\n", mean_of(scored), mean_of(decoded), quoted_excerpt(prompt)) << std::flush;
  }
  if (mean_of(decode) > limit) fault = "decoding";
  if (mean_of(prefill) > limit) fault = "prefill";
  out << fmt::format("{:8.4f}{:8.4f}  all, over {} and {} tokens; rounding explains up to {:.4f}\n", mean_of(prefill),
                     mean_of(decode), prefill.size(), decode.size(), limit)
      << (fault.empty() ? "The differences are rounding.\n"
                        : fmt::format("Fault: {} differs by more than rounding\n", fault));
  return fault.empty();
}

}  // namespace moat::loadgen
