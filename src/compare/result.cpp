#include "compare/result.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "text/utf8.h"

namespace moat::compare {
namespace {

// Random lengths make the means of one sweep's runs differ by a few percent.
constexpr double kLikeLengthRatio = 1.1;
constexpr double kLargestFigure = 1e12;

bool are_alike(std::optional<double> a, std::optional<double> b) {
  return !a || !b || std::max(*a, *b) <= kLikeLengthRatio * std::min(*a, *b);
}

// Of a hub name or a path.
std::string last_part(std::string name) {
  while (name.ends_with('/')) name.pop_back();
  return name.substr(name.rfind('/') + 1);
}

bool is_same(const Setup& a, const Setup& b) {
  return a.name == b.name && gpu_key(a.hardware.gpu) == gpu_key(b.hardware.gpu) && a.hardware.gpus == b.hardware.gpus &&
         a.evidence == b.evidence && a.workload.is_like(b.workload) &&
         (!a.price_per_gpu_hour || !b.price_per_gpu_hour || a.price_per_gpu_hour == b.price_per_gpu_hour);
}

void check(const Setup& setup, const LoadPoint& point, const std::string& place) {
  require(!setup.hardware.gpu.empty() && setup.hardware.gpus > 0,
          "{}: the kind or number of GPUs is not given; add @8xB300 to the file's name, or use --gpu and --gpus",
          place);
  for (const auto& [what, value] : {std::pair("the throughput", std::optional(point.output_tok_s)),
                                    {"the concurrency", point.concurrency},
                                    {"the TTFT", point.ttft_ms},
                                    {"the TPOT", point.tpot_ms},
                                    {"the input length", setup.workload.input_tokens},
                                    {"the output length", setup.workload.output_tokens},
                                    {"the price", setup.price_per_gpu_hour}}) {
    require(!value || (*value > 1 / kLargestFigure && *value < kLargestFigure),
            "{}: {} is {}; give a plausible figure above zero, or none", place, what, value.value_or(0));
  }
}

}  // namespace

const char* evidence_name(Evidence evidence) {
  if (evidence == Evidence::kMeasured) return "measured";
  return evidence == Evidence::kRehearsed ? "rehearsed" : "predicted";
}

bool Workload::is_like(const Workload& other) const {
  const bool is_same_model =
      model.empty() || other.model.empty() || name_key(last_part(model)) == name_key(last_part(other.model));
  return is_same_model && pattern == other.pattern && are_alike(input_tokens, other.input_tokens) &&
         are_alike(output_tokens, other.output_tokens);
}

std::string Workload::describe() const {
  const auto length = [](std::optional<double> tokens) { return tokens ? fmt::format("{:.0f}", *tokens) : "?"; };
  return fmt::format("{}, {} in, {} out{}", model.empty() ? "an unnamed model" : last_part(model), length(input_tokens),
                     length(output_tokens), pattern.empty() ? "" : ", " + pattern);
}

std::optional<double> LoadPoint::user_tok_s() const {
  if (tpot_ms) return 1000 / *tpot_ms;
  if (concurrency) return output_tok_s / *concurrency;
  return std::nullopt;
}

void Results::add(Setup setup, const LoadPoint& point, const std::string& place) {
  check(setup, point, place);
  for (std::string* text : {&setup.name, &setup.hardware.gpu, &setup.workload.model, &setup.workload.pattern})
    *text = printable(*text);
  auto own = std::ranges::find_if(deployments, [&](const Deployment& other) { return is_same(other.setup, setup); });
  if (own == deployments.end()) own = deployments.insert(own, {setup});
  if (!own->setup.price_per_gpu_hour) own->setup.price_per_gpu_hour = setup.price_per_gpu_hour;
  own->points.push_back(point);
}

std::string printable(std::string_view text) {
  const std::string valid = to_valid_utf8(text);
  std::string line;
  for (size_t position = 0; position < valid.size();) {
    const size_t start = position;
    const char32_t c = read_code_point(valid, position);
    const bool turns_text = (c >= 0x2028 && c <= 0x202e) || (c >= 0x2066 && c <= 0x2069);
    const bool is_control = c < 0x20 || (c >= 0x7f && c <= 0xa0) || turns_text;
    line += is_control ? " " : valid.substr(start, position - start);
  }
  return line;
}

}  // namespace moat::compare
