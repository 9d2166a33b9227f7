#include "checkpoint/rope_config.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "checkpoint/config_file.h"

namespace moat {
namespace {

constexpr float kDefaultTheta = 10000;
constexpr double kTurn = 2 * std::numbers::pi;

double read_factor(const JsonFields& scaling) {
  const float factor = scaling.number("factor");
  if (factor < 1) scaling.refuse("factor", "at least 1");
  return factor;
}

double read_original_tokens(const JsonFields& root, const JsonFields& scaling) {
  const std::string key = "original_max_position_embeddings";
  if (root.has(key)) return root.count(key);
  return scaling.has(key) ? scaling.count(key) : root.count("max_position_embeddings");
}

// A share of 0 keeps the frequency, and one of 1 divides it by the factor.
void slow_down(double& frequency, double factor, double share) {
  frequency *= std::lerp(1.0, 1 / factor, std::clamp(share, 0.0, 1.0));
}

// This and YaRN slow the pairs that turn seldom over the original context, keep those that turn often, and blend the
// ones between: this by their turns, and YaRN by their index.
void apply_llama3(const JsonFields& scaling, double original_tokens, RopeConfig& rope) {
  const double factor = read_factor(scaling);
  const double few_turns = positive_number(scaling, "low_freq_factor");
  const double many_turns = scaling.number("high_freq_factor");
  if (many_turns < few_turns) scaling.refuse("high_freq_factor", "at least low_freq_factor");
  for (double& frequency : rope.frequencies) {
    const double turns = original_tokens * frequency / kTurn;
    slow_down(frequency, factor, (many_turns - turns) / std::max(many_turns - few_turns, 1e-9));
  }
}

void apply_yarn(const JsonFields& scaling, double original_tokens, double theta, RopeConfig& rope) {
  expect_absent(scaling, "mscale");
  expect_absent(scaling, "mscale_all_dim");
  expect_flag(scaling, "truncate", true);
  const double factor = read_factor(scaling);
  const auto pairs = static_cast<int32_t>(rope.frequencies.size());
  const auto pair_that_turns = [&](double turns) {
    return pairs * std::log(original_tokens / (kTurn * turns)) / std::log(theta);
  };
  const double first = std::max(std::floor(pair_that_turns(positive_number(scaling, "beta_fast", 32))), 0.0);
  const double last = std::min(std::ceil(pair_that_turns(positive_number(scaling, "beta_slow", 1))), 2.0 * pairs - 1);
  for (int32_t pair = 0; pair < pairs; ++pair) {
    slow_down(rope.frequencies[pair], factor, (pair - first) / std::max(last - first, 1e-3));
  }
  rope.magnitude = positive_number(scaling, "attention_factor", static_cast<float>(1 + 0.1 * std::log(factor)));
}

}  // namespace

RopeConfig read_rope(const JsonFields& root, int32_t head_dim) {
  // With both, the older name wins, as it does in transformers.
  const std::string section = root.has("rope_scaling") ? "rope_scaling" : "rope_parameters";
  const JsonFields scaling = root.has(section) ? root.object(section) : JsonFields::parse("{}", root.source());
  for (const JsonFields& fields : {root, scaling}) {
    if (fields.number("partial_rotary_factor", 1) != 1) fields.refuse("partial_rotary_factor", "1 for moat to run it");
  }
  expect_flag(root, "rope_interleaved", false);

  const JsonFields& theta_holder = scaling.has("rope_theta") ? scaling : root;
  if (root.has("rope_parameters") && !theta_holder.has("rope_theta")) {
    scaling.refuse("rope_theta", "given");  // rather than fall back to a default that this model never had
  }
  const double theta = theta_holder.number("rope_theta", kDefaultTheta);
  if (theta <= 1) theta_holder.refuse("rope_theta", "above 1");
  RopeConfig rope;
  for (int32_t pair = 0; pair < head_dim / 2; ++pair)
    rope.frequencies.push_back(std::pow(theta, -2.0 * pair / head_dim));

  const std::string type_key = scaling.has("rope_type") ? "rope_type" : "type";
  const std::string type = scaling.text(type_key, "default");
  if (type == "linear") {
    for (double& frequency : rope.frequencies) frequency /= read_factor(scaling);
  } else if (type == "llama3") {
    apply_llama3(scaling, read_original_tokens(root, scaling), rope);
  } else if (type == "yarn") {
    apply_yarn(scaling, read_original_tokens(root, scaling), theta, rope);
  } else if (type != "default") {
    scaling.refuse(type_key, R"("default", "linear", "llama3" or "yarn" for moat to run it)");
  }
  return rope;
}

}  // namespace moat
