#pragma once

#include <span>
#include <string>
#include <vector>

#include "text/jinja/lexer.h"
#include "text/jinja/value.h"

namespace moat::jinja {

// A node of a template's tree. The comments list each kind's children.
struct Node {
  enum class Kind {
    kLiteral,
    kName,
    kList,
    kDict,       // keys and values in turn
    kItem,       // object, key; an attribute is the same
    kSlice,      // object, start, stop, step
    kKeyword,    // value; an argument or a parameter with a name
    kCall,       // arguments
    kMethod,     // object, arguments
    kFilter,     // subject, arguments
    kTest,       // subject, arguments
    kNot,        // operand
    kAnd,        // left, right
    kOr,         // left, right
    kBinary,     // left, right
    kCondition,  // test, value, other value

    kBlock,   // statements
    kOutput,  // value
    kIf,      // test and block in turn
    kFor,     // target, items, test, block, block for no items
    kSet,     // target, value; a block may stand for a value
    kMacro,   // parameters, block
    kBreak,
    kContinue,
  };

  Kind kind = Kind::kLiteral;
  std::string name;  // of a variable, function or operator
  Value literal;
  std::vector<Node> children;
  int line = 0;
  int height = 1;
};

// Returns a block of bounded height. Throws an InputError that names the line.
Node parse(std::span<const Token> tokens);

}  // namespace moat::jinja
