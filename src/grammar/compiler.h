#pragma once

#include "grammar/grammar.h"
#include "text/reply_shape.h"
#include "text/tokenizer.h"

namespace moat {

struct GrammarVocabulary {
  const Tokenizer& tokenizer;
  int32_t size = 0;  // the model's, which may differ from the tokenizer's
  std::vector<TokenId> stop_tokens;
};

// Turns patterns into grammars, and caches them. Any thread may call it.
class GrammarCompiler {
 public:
  virtual ~GrammarCompiler() = default;

  // The pattern, and then a stop token. Throws an InputError if it cannot be enforced. The vocabulary is indexed by the
  // first call, so that a server which needs no grammar pays nothing, and must be the same in all.
  virtual std::shared_ptr<const Grammar> compile(const Pattern& pattern, const GrammarVocabulary& vocabulary) = 0;
};

// Null in a build without XGrammar.
std::shared_ptr<GrammarCompiler> make_grammar_compiler();

}  // namespace moat
