#include "grammar/compiler.h"

namespace moat {

std::shared_ptr<GrammarCompiler> make_grammar_compiler() { return nullptr; }

}  // namespace moat
