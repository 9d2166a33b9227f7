#include "server/api_error.h"

#include "base/log.h"

namespace moat {

ApiError to_api_error(const std::exception& error) {
  if (const auto* known = dynamic_cast<const ApiError*>(&error)) return *known;
  if (dynamic_cast<const InputError*>(&error) != nullptr) return {400, error.what()};
  log::error("A request failed: {}", error.what());
  return {500, "The server failed on this request; its log has the cause"};
}

}  // namespace moat
