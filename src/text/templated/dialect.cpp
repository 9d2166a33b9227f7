#include "text/templated/dialect.h"

#include "text/json.h"

namespace moat::templated {

std::string call_head(CallSyntax syntax, std::string_view name) {
  std::string head = R"({"name": ")";
  append_json_escaped(name, head);
  return head + (syntax == CallSyntax::kBare ? R"(", "parameters": )" : R"(", "arguments": )");
}

}  // namespace moat::templated
