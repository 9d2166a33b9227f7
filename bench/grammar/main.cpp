// Reads pairs of lines, a JSON schema and a value that meets it, and prints the CPU time to compile the one and to mask
// each token of the other.
#include <fmt/core.h>

#include <algorithm>
#include <ctime>
#include <iostream>

#include "base/error.h"
#include "grammar/compiler.h"
#include "grammar/schema.h"
#include "text/text_model.h"

namespace moat {
namespace {

template <typename Work>
double cpu_ms(const Work& work) {
  const std::clock_t start = std::clock();
  work();
  return 1e3 * static_cast<double>(std::clock() - start) / CLOCKS_PER_SEC;
}

void run(const TextModel& text) {
  const std::shared_ptr<GrammarCompiler> compiler = make_grammar_compiler();
  require(compiler && text.chat_format, "this needs XGrammar, and a folder with a tokenizer and a chat format");
  const GrammarVocabulary vocabulary{*text.tokenizer, text.tokenizer->vocab_size(), text.chat_format->stop_tokens()};
  fmt::print("vocabulary: {:.0f} ms\n", cpu_ms([&] { compiler->compile(Pattern::literal("a"), vocabulary); }));

  for (std::string schema, value; std::getline(std::cin, schema) && std::getline(std::cin, value);) {
    std::shared_ptr<const Grammar> grammar;
    const auto compile = [&] {
      SchemaBudget budget;
      grammar = compiler->compile(Pattern::json(prepare_schema(schema, budget)), vocabulary);
    };
    const double cold_ms = cpu_ms(compile);
    const double cached_ms = cpu_ms(compile);
    const std::unique_ptr<Matcher> matcher = grammar->start();
    std::vector<double> token_ms;
    for (const TokenId token : text.tokenizer->encode(value)) {
      token_ms.push_back(cpu_ms([&] {
        matcher->next_mask();
        require(matcher->accept(token), "{} does not meet its schema", value);
      }));
    }
    std::ranges::sort(token_ms);
    fmt::print("{:.50}: {} bytes, compiled in {:.0f} ms, again in {:.1f}; a mask takes {:.3f} ms, at worst {:.3f}\n",
               schema, schema.size(), cold_ms, cached_ms, token_ms.at(token_ms.size() / 2), token_ms.back());
    std::fflush(stdout);
  }
}

}  // namespace
}  // namespace moat

int main(int argc, char** argv) {
  try {
    moat::require(argc == 2, "usage: grammar_bench MODEL_FOLDER < LINES");
    moat::run(moat::load_text_model(argv[1]));
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
