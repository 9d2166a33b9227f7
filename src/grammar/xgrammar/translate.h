#pragma once

#include "text/reply_shape.h"

namespace moat {

// XGrammar matches bytes, so a control token is given a spelling that starts with this one. No text may hold it.
inline constexpr char kControlMark = '\x01';
std::string spell_control(TokenId token);

// The pattern in XGrammar's EBNF. Throws an InputError for anything that XGrammar refuses, or would pass over.
std::string translate(const Pattern& pattern);

}  // namespace moat
