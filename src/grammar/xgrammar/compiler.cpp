#include "grammar/compiler.h"

#include <xgrammar/xgrammar.h>

#include <algorithm>
#include <ctime>
#include <mutex>
#include <thread>

#include "base/error.h"
#include "base/log.h"
#include "grammar/xgrammar/translate.h"
#include "text/utf8.h"

namespace moat {
namespace {

constexpr int64_t kCacheBytes = 512 * kMiB;
constexpr unsigned kMaxThreads = 8;
// Every request waits for a step's masks. A matcher may take this much CPU time a call, and save up what it does not
// use.
constexpr double kSecondsPerCall = 0.005;
constexpr double kMaxSavedSeconds = 1;

double thread_cpu_seconds() {
  timespec now{};
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
  return static_cast<double>(now.tv_sec) + 1e-9 * static_cast<double>(now.tv_nsec);
}

// One that throws or is too slow ends its own request, by a mask that allows nothing, and never the engine.
class XMatcher final : public Matcher {
 public:
  XMatcher(const xgrammar::CompiledGrammar& grammar, int32_t vocab_size)
      : matcher_(grammar), mask_(mask_words(vocab_size)) {}

  TokenMask next_mask() override {
    if (matcher_.IsTerminated()) return {};
    auto words = std::ssize(mask_);
    DLTensor tensor{mask_.data(), {kDLCPU, 0}, 1, xgrammar::GetBitmaskDLType(), &words, nullptr, 0};
    if (!attempt([&] { matcher_.FillNextTokenBitmask(&tensor); })) std::ranges::fill(mask_, 0);
    return mask_;
  }

  bool accept(TokenId token) override {
    bool is_allowed = false;
    return attempt([&] { is_allowed = matcher_.AcceptToken(token); }) && is_allowed;
  }

  void rewind(int32_t count) override {
    attempt([&] { matcher_.Rollback(count); });
  }

 private:
  template <typename Work>
  bool attempt(const Work& work) {
    if (is_broken_) return false;
    const double start = thread_cpu_seconds();
    try {
      work();
      saved_seconds_ = std::min(saved_seconds_ + kSecondsPerCall - (thread_cpu_seconds() - start), kMaxSavedSeconds);
      is_broken_ = saved_seconds_ < 0;
    } catch (const std::exception&) {
      is_broken_ = true;
    }
    if (is_broken_)
      log::warning("a request ends, since its schema {}", saved_seconds_ < 0 ? "is too slow to enforce" : "failed");
    return !is_broken_;
  }

  xgrammar::GrammarMatcher matcher_;
  std::vector<uint32_t> mask_;
  double saved_seconds_ = kMaxSavedSeconds;
  bool is_broken_ = false;
};

class XGrammar final : public Grammar {
 public:
  XGrammar(xgrammar::CompiledGrammar compiled, int32_t vocab_size)
      : compiled_(std::move(compiled)), vocab_size_(vocab_size) {}
  std::unique_ptr<Matcher> start() const override { return std::make_unique<XMatcher>(compiled_, vocab_size_); }

 private:
  xgrammar::CompiledGrammar compiled_;
  int32_t vocab_size_;
};

xgrammar::TokenizerInfo index_vocabulary(const GrammarVocabulary& vocabulary) {
  std::vector<std::string> spellings(vocabulary.size);  // a token with none is never allowed
  for (TokenId token = 0; token < vocabulary.size; ++token) {
    const std::string_view bytes = vocabulary.tokenizer.bytes_of(token);
    if (vocabulary.tokenizer.is_control(token)) {
      spellings[token] = spell_control(token);
    } else if (bytes.find(kControlMark) == std::string_view::npos) {
      spellings[token] = bytes;
    }
  }
  return {spellings, xgrammar::VocabType::RAW, vocabulary.size, vocabulary.stop_tokens};
}

class XCompiler final : public GrammarCompiler {
 public:
  std::shared_ptr<const Grammar> compile(const Pattern& pattern, const GrammarVocabulary& vocabulary) override {
    const std::string ebnf = translate(pattern);
    try {
      return std::make_shared<XGrammar>(compiler_for(vocabulary).CompileGrammar(ebnf), vocabulary.size);
    } catch (const std::exception& error) {
      throw InputError("the schema cannot be compiled: {}", quoted_excerpt(error.what()));
    }
  }

 private:
  xgrammar::GrammarCompiler& compiler_for(const GrammarVocabulary& vocabulary) {
    const std::lock_guard lock(mutex_);
    if (!compiler_) {
      // Most cores are left to the steps.
      const unsigned threads = std::clamp(std::thread::hardware_concurrency() / 4, 1U, kMaxThreads);
      compiler_.emplace(index_vocabulary(vocabulary), static_cast<int>(threads), /*cache_enabled=*/true, kCacheBytes);
    }
    return *compiler_;
  }

  std::mutex mutex_;
  std::optional<xgrammar::GrammarCompiler> compiler_;
};

}  // namespace

std::shared_ptr<GrammarCompiler> make_grammar_compiler() { return std::make_shared<XCompiler>(); }

}  // namespace moat
