#include "text/templated/dialect.h"

#include "text/json.h"

namespace moat::templated {

std::string call_head(CallSyntax syntax, std::string_view name) {
  return R"({"name": )" + json_string(name) +
         (syntax == CallSyntax::kBare ? R"(, "parameters": )" : R"(, "arguments": )");
}

}  // namespace moat::templated
