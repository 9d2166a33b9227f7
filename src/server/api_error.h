#pragma once

#include <string>
#include <utility>

#include "base/error.h"

namespace moat {

// Why one request failed, in terms that every API can report.
class ApiError : public InputError {
 public:
  ApiError(int status, const std::string& message, std::string param = "", std::string_view code = "")
      : InputError("{}", message), status_(status), param_(std::move(param)), code_(code) {}

  int status() const { return status_; }
  const std::string& param() const { return param_; }  // the field at fault, if one is
  std::string_view code() const { return code_; }      // a literal for programs to match, if there is one

 private:
  int status_;
  std::string param_;
  std::string_view code_;
};

// An InputError is the client's fault. Anything else is logged, and the client learns only that it happened.
ApiError to_api_error(const std::exception& error);

}  // namespace moat
