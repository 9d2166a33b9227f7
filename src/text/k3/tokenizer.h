#pragma once

#include <map>
#include <memory>
#include <string>

#include "text/byte_pair_encoder.h"
#include "text/tokenizer.h"

namespace moat::k3 {

// The tokenizer of K3 and Kimi Linear. The 256 ids after the vocabulary are control tokens, and `control_spellings`
// names some of them. Throws an InputError if it names any other id.
std::unique_ptr<Tokenizer> make_tokenizer(BytePairEncoder encoder,
                                          const std::map<TokenId, std::string>& control_spellings);

}  // namespace moat::k3
