#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "text/sourced_text.h"

namespace moat::jinja {

class Dict;
struct Node;
class Value;
using List = std::vector<Value>;

// What a template computes with, after Python's types. Only a namespace can change, so copies share their data. No
// value can hold a namespace or a loop, and depth is bounded, so there are no cycles and recursion is safe. Reading a
// value as what it is not throws an InputError.
class Value {
 public:
  enum class Kind {
    kUndefined,
    kNone,
    kBoolean,
    kInteger,
    kFloat,
    kLongInteger,  // from JSON, past 64 bits; it can only be printed
    kString,       // valid UTF-8
    kList,
    kDict,
    kNamespace,
    kLoop,
    kMacro
  };

  Value() = default;
  explicit Value(SourcedText text);
  explicit Value(List items);
  explicit Value(Dict members);
  static Value none() { return {Kind::kNone, 0}; }
  static Value boolean(bool value) { return {Kind::kBoolean, value ? 1 : 0}; }
  static Value integer(int64_t value) { return {Kind::kInteger, value}; }
  static Value real(double value);
  static Value long_integer(std::string_view digits);
  static Value string(std::string_view bytes, Source source = Source::kRequest);
  static Value name_space(Dict members);
  static Value loop(const Value& items, int64_t index);
  static Value macro(const Node& definition);

  Kind kind() const { return kind_; }
  bool is(Kind kind) const { return kind_ == kind; }
  bool is_integral() const { return is(Kind::kBoolean) || is(Kind::kInteger); }
  bool is_number() const { return is_integral() || is(Kind::kFloat); }
  bool is_absent() const { return is(Kind::kUndefined) || is(Kind::kNone); }
  bool is_true() const;
  std::string_view kind_name() const;

  int64_t integer() const;  // or a loop's index
  double real() const;
  const SourcedText& text() const;
  const std::string& bytes() const { return text().bytes(); }
  const List& list() const;  // or a loop's items
  const Dict& dict() const;  // or a namespace's members
  const Node& macro() const;

  // Of a namespace.
  void assign(const Value& key, Value value) const;

  // Throws unless a value may hold this one, and returns the depth that this gives it.
  int32_t holder_depth() const;

 private:
  Value(Kind kind, int64_t number) : kind_(kind), number_(number) {}
  void expect(bool is_wanted, std::string_view wanted) const;

  Kind kind_ = Kind::kUndefined;
  int32_t depth_ = 0;
  int64_t number_ = 0;
  std::shared_ptr<void> data_;
};

// Members with strings for keys, in the order in which they were first set.
class Dict {
 public:
  void set(const Value& key, Value value);
  // For the keys that moat itself gives a template.
  void set(std::string_view key, Value value) { set(Value::string(key, Source::kTemplate), std::move(value)); }

  const Value* find(std::string_view key) const;
  std::span<const std::pair<Value, Value>> members() const { return members_; }

 private:
  std::vector<std::pair<Value, Value>> members_;
  std::map<std::string_view, size_t> positions_;  // views of the keys' shared data
};

}  // namespace moat::jinja
