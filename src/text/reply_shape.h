#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/types.h"

// How a chat format says which replies meet a request for structured output. See docs/structured-output.md.
namespace moat {

// A set of token sequences. Text matches however it is split into tokens, and never matches a control token.
struct Pattern {
  enum class Kind { kText, kControl, kJson, kBareString, kSequence, kChoice, kRepeat };

  Kind kind = Kind::kSequence;
  std::string text;  // or the text of a JSON schema
  TokenId token = kNone;
  int32_t least = 0;
  int32_t most = 0;
  std::vector<Pattern> parts;

  static constexpr int32_t kUnlimited = INT32_MAX;

  static Pattern literal(std::string text) { return {.kind = Kind::kText, .text = std::move(text)}; }
  static Pattern control(TokenId token) { return {.kind = Kind::kControl, .token = token}; }
  static Pattern json(std::string schema) { return {.kind = Kind::kJson, .text = std::move(schema)}; }
  // A string that meets the schema, with no quotes or escapes.
  static Pattern bare_string(std::string schema) { return {.kind = Kind::kBareString, .text = std::move(schema)}; }
  static Pattern sequence(std::vector<Pattern> parts) { return {.kind = Kind::kSequence, .parts = std::move(parts)}; }
  static Pattern choice(std::vector<Pattern> parts) { return {.kind = Kind::kChoice, .parts = std::move(parts)}; }
  static Pattern repeat(Pattern part, int32_t least, int32_t most) {
    return {.kind = Kind::kRepeat, .least = least, .most = most, .parts = {std::move(part)}};
  }
};

// A reply must be either content or calls. At least one of the two is offered, and the schemas have been checked.
struct ReplyDemand {
  struct Tool {
    std::string name;
    std::string parameters;  // the schema of an object
  };

  std::optional<std::string> content_schema;
  std::vector<Tool> tools;
  int32_t max_calls = Pattern::kUnlimited;
};

// A reply is `opening`, free reasoning, `rest`, and then a stop token.
struct ReplyShape {
  std::vector<TokenId> opening;  // as when the model, and not the prompt, opens its reasoning
  // Reasoning ends before the first of these, with which `rest` must be able to start. Empty if there is no reasoning.
  std::vector<TokenId> reasoning_ends;
  Pattern rest;
};

}  // namespace moat
