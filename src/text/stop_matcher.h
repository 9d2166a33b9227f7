#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>

namespace moat {

// Cuts a stream of text at a stop string. The stop that completes earliest wins, and the longest of those that
// complete together, so the result does not depend on how the stream is cut. The time is linear in the text, whatever
// the stops. Valid UTF-8 is cut only between characters. Copies share the automaton, so they are cheap.
class StopMatcher {
 public:
  // Empty strings are ignored. Memory is about 24 bytes for each byte of `stops`.
  explicit StopMatcher(std::span<const std::string> stops = {});

  // Returns the text that is now known to lie before any stop; after a stop, nothing.
  std::string push(std::string_view text);

  // Releases what was held back as the possible start of a stop, and starts afresh unless stopped.
  std::string finish();

  bool stopped() const { return !matched_.empty(); }
  const std::string& matched() const { return matched_; }

 private:
  class Automaton;

  std::shared_ptr<const Automaton> automaton_;
  int32_t state_ = 0;
  std::string matched_;
};

}  // namespace moat
