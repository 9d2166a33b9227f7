#pragma once

#include <set>
#include <string>
#include <string_view>

#include "text/jinja/parser.h"

namespace moat::jinja {

// A template in the part of Jinja that chat templates use (docs/text.md). Its output says which bytes are the
// template's own, which no Jinja library keeps track of. Any thread may render it.
class Template {
 public:
  // Throws an InputError that names the line.
  explicit Template(std::string_view source);

  bool mentions(std::string_view variable) const { return variables_.contains(variable); }

  // Throws an InputError that names the line, if the template raises, goes wrong, or runs past its Budget.
  SourcedText render(const Dict& variables) const;

 private:
  void list_variables(const Node& node);

  Node root_;
  std::set<std::string, std::less<>> variables_;
};

}  // namespace moat::jinja
