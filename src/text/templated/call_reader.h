#pragma once

#include <set>
#include <string>

#include "text/reply.h"

namespace moat::templated {

// Reads what may be one call, as a JSON object with a name and arguments in either order, a byte at a time. The call
// starts, and its arguments flow, as soon as there is no doubt that it is one.
class CallReader {
 public:
  enum class Status { kUnfinished, kFinished, kRefused };

  // If there are `only_names`, an object with another name or other members is not a call.
  CallReader(int32_t index, const std::set<std::string>* only_names) : index_(index), only_names_(only_names) {}

  // A refused byte is not taken.
  Status take(char byte, std::vector<ReplyEvent>& events);

  // Ends a call that has started.
  void end(std::vector<ReplyEvent>& events);

  bool has_started() const { return has_started_; }
  bool is_in_string() const { return is_in_string_; }

 private:
  enum class Place { kBeforeObject, kBeforeKey, kKey, kAfterKey, kBeforeValue, kValue, kAfterValue };
  enum class Member { kName, kArguments, kOther };

  bool take_punctuation(char byte);
  bool take_value_byte(char byte);
  bool end_key();
  bool end_value();
  void send(std::vector<ReplyEvent>& events);

  int32_t index_;
  const std::set<std::string>* only_names_;
  Place place_ = Place::kBeforeObject;
  Member member_ = Member::kOther;
  std::string value_;  // the key or the value that is being read, less what was moved to `arguments_`
  int64_t depth_ = 0;
  bool is_in_string_ = false;
  bool follows_backslash_ = false;
  std::string name_;
  std::string arguments_;  // not yet sent
  bool has_arguments_ = false;
  bool has_started_ = false;
};

}  // namespace moat::templated
