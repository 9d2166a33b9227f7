#pragma once

#include <span>
#include <string_view>

// See docs/fuzzing.md.
namespace moat::fuzz {

// It may refuse its input with an InputError. Any other exception is a fault.
struct Target {
  std::string_view name;  // also of its folder in seeds/
  void (*run)(std::string_view input);
};

// The files of a model, and moat's own.
std::span<const Target> file_targets();
// Requests and replies.
std::span<const Target> text_targets();

}  // namespace moat::fuzz
