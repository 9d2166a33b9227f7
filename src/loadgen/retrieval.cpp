#include <algorithm>
#include <array>
#include <ostream>

#include "base/error.h"
#include "loadgen/verify.h"
#include "text/utf8.h"

namespace moat::loadgen {
namespace {

constexpr std::array kDepthsPercent = {10, 50, 90};
constexpr int32_t kQuestionTokens = 64;  // roughly, with the sentence that answers it
constexpr int32_t kReasoningTokens = 2048;
constexpr int32_t kAnswerTokens = 32;

// Empty if the number was found, and otherwise what came instead.
std::string find_fault(const Endpoint& endpoint, const Dialect& dialect, int32_t length, int depth_percent) {
  const std::string code = std::to_string(100'000 + fresh_salt() % 900'000);
  const int32_t filler = std::max(length - kQuestionTokens - dialect.template_tokens, 2);
  const auto before = static_cast<int32_t>(int64_t{filler} * depth_percent / 100);
  Dialogue dialogue(dialect, fresh_salt());
  dialogue.add_turn(
      {.pieces = {{0, before},
                  {.text = fmt::format("\n\nThe pass code is {}. Remember it.\n\n", code)},
                  {1, filler - before},
                  {.text = dialect.api == Api::kChat ? "\n\nWhat is the pass code?" : "\n\nThe pass code is"}}});
  const int32_t room = (endpoint.info().max_context.value_or(INT32_MAX) - length) / 2;
  const int32_t output_tokens =
      std::clamp(room, kAnswerTokens, dialect.api == Api::kChat ? kReasoningTokens : kAnswerTokens);
  const ReplyStream reply = endpoint.stream(dialect.path(), dialogue.body(output_tokens, true));
  if (reply.outcome().failure) return endpoint.describe(reply.outcome().failure);
  // A reply that runs out while reasoning has still shown what it can retrieve.
  const std::string& text = reply.text().answer.empty() ? reply.text().reasoning : reply.text().answer;
  if (text.find(code) != std::string::npos) return "";
  return fmt::format("wanted {}, got {}", code, quoted_excerpt(text));
}

}  // namespace

bool check_retrieval(const Endpoint& endpoint, std::span<const int32_t> lengths, std::ostream& out) {
  Dialect dialect = endpoint.find_dialect(std::ranges::max(lengths));
  require(dialect.api != Api::kTokenIds, "retrieval needs text: real weights, and --api chat or completions");
  dialect.temperature = dialect.temperature.value_or(0);
  const int32_t max_context = endpoint.info().max_context.value_or(INT32_MAX);
  require(std::ranges::max(lengths) < max_context, "--retrieval goes up to {} tokens, and the server takes {}",
          std::ranges::max(lengths), max_context);
  int misses = 0;
  for (const int32_t length : lengths) {
    for (const int depth : kDepthsPercent) {
      const std::string fault = find_fault(endpoint, dialect, length, depth);
      misses += fault.empty() ? 0 : 1;
      out << fmt::format("{:>8} tokens, {}% in: {}\n", length, depth, fault.empty() ? "found" : "MISSED: " + fault)
          << std::flush;
    }
  }
  out << fmt::format("Retrieval: {} of {} missed\n", misses, lengths.size() * kDepthsPercent.size());
  return misses == 0;
}

}  // namespace moat::loadgen
