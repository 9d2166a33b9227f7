#include "grammar/reasoning.h"

#include <algorithm>

namespace moat {
namespace {

bool holds(const std::vector<TokenId>& tokens, TokenId token) { return std::ranges::count(tokens, token) > 0; }

class ReasoningMatcher final : public Matcher {
 public:
  ReasoningMatcher(const Reasoning& reasoning, TokenMask free_mask, std::unique_ptr<Matcher> rest)
      : reasoning_(reasoning), free_mask_(free_mask), rest_(std::move(rest)) {}

  TokenMask next_mask() override {
    if (is_opening()) {
      const TokenId token = reasoning_.opening[early_tokens_];
      forced_mask_.assign(mask_words(reasoning_.vocab_size), 0);
      forced_mask_[token / 32] = 1U << token % 32;
      return forced_mask_;
    }
    return is_reasoning() ? free_mask_ : rest_->next_mask();
  }

  bool accept(TokenId token) override {
    if (is_opening() && token != reasoning_.opening[early_tokens_]) return false;
    if (is_opening() || (is_reasoning() && !holds(reasoning_.ends, token))) {
      if (holds(reasoning_.banned, token)) return false;
      ++early_tokens_;
      return true;
    }
    if (!rest_->accept(token)) return false;
    ++rest_tokens_;
    return true;
  }

  void rewind(int32_t count) override {
    const int32_t of_rest = std::min(count, rest_tokens_);
    rest_->rewind(of_rest);
    rest_tokens_ -= of_rest;
    early_tokens_ -= count - of_rest;
  }

 private:
  bool is_opening() const { return early_tokens_ < std::ssize(reasoning_.opening); }
  bool is_reasoning() const { return !reasoning_.ends.empty() && rest_tokens_ == 0; }

  const Reasoning& reasoning_;
  TokenMask free_mask_;
  std::unique_ptr<Matcher> rest_;
  std::vector<uint32_t> forced_mask_;
  int32_t early_tokens_ = 0;  // of the opening and the reasoning
  int32_t rest_tokens_ = 0;
};

class ReasoningGrammar final : public Grammar {
 public:
  ReasoningGrammar(Reasoning reasoning, std::shared_ptr<const Grammar> rest)
      : reasoning_(std::move(reasoning)), rest_(std::move(rest)) {
    if (!reasoning_.banned.empty()) free_mask_.assign(mask_words(reasoning_.vocab_size), ~0U);
    for (const TokenId token : reasoning_.banned) free_mask_[token / 32] &= ~(1U << token % 32);
  }

  std::unique_ptr<Matcher> start() const override {
    return std::make_unique<ReasoningMatcher>(reasoning_, free_mask_, rest_->start());
  }

 private:
  Reasoning reasoning_;
  std::shared_ptr<const Grammar> rest_;
  std::vector<uint32_t> free_mask_;
};

}  // namespace

std::shared_ptr<const Grammar> after_reasoning(Reasoning reasoning, std::shared_ptr<const Grammar> rest) {
  return std::make_shared<ReasoningGrammar>(std::move(reasoning), std::move(rest));
}

}  // namespace moat
