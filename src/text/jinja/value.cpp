#include "text/jinja/value.h"

#include <algorithm>
#include <array>
#include <bit>

#include "base/error.h"

namespace moat::jinja {

Value::Value(SourcedText text) : kind_(Kind::kString), data_(std::make_shared<SourcedText>(std::move(text))) {}

Value::Value(List items) : kind_(Kind::kList) {
  for (const Value& item : items) depth_ = std::max(depth_, item.holder_depth());
  data_ = std::make_shared<List>(std::move(items));
}

Value::Value(Dict members) : kind_(Kind::kDict) {
  for (const auto& [key, value] : members.members()) depth_ = std::max(depth_, value.holder_depth());
  data_ = std::make_shared<Dict>(std::move(members));
}

Value Value::real(double value) { return {Kind::kFloat, std::bit_cast<int64_t>(value)}; }

Value Value::long_integer(std::string_view digits) {
  Value value = string(digits);
  value.kind_ = Kind::kLongInteger;
  return value;
}

Value Value::string(std::string_view bytes, Source source) { return Value(SourcedText(bytes, source)); }

Value Value::name_space(Dict members) {
  Value value(std::move(members));
  value.kind_ = Kind::kNamespace;
  return value;
}

Value Value::loop(const Value& items, int64_t index) {
  Value value(Kind::kLoop, index);
  value.data_ = items.data_;
  return value;
}

Value Value::macro(const Node& definition) {
  Value value(Kind::kMacro, 0);
  value.data_ = std::make_shared<const Node*>(&definition);
  return value;
}

bool Value::is_true() const {
  if (is_number()) return real() != 0;
  if (is(Kind::kString)) return !bytes().empty();
  if (is(Kind::kList)) return !list().empty();
  if (is(Kind::kDict)) return !dict().members().empty();
  return !is_absent();
}

std::string_view Value::kind_name() const {
  constexpr std::array kNames = {
      "an undefined value", "none",   "a boolean", "an integer",  "a float", "a long integer",
      "a string",           "a list", "a dict",    "a namespace", "a loop",  "a macro"};
  return kNames.at(static_cast<size_t>(kind_));
}

void Value::expect(bool is_wanted, std::string_view wanted) const {
  if (!is_wanted) throw InputError("{} stands where {} is needed", kind_name(), wanted);
}

int64_t Value::integer() const {
  expect(is_integral() || is(Kind::kLoop), "an integer");
  return number_;
}

double Value::real() const {
  expect(is_number(), "a number");
  return is(Kind::kFloat) ? std::bit_cast<double>(number_) : static_cast<double>(number_);
}

const SourcedText& Value::text() const {
  expect(is(Kind::kString) || is(Kind::kLongInteger), "a string");
  return *static_cast<const SourcedText*>(data_.get());
}

const List& Value::list() const {
  expect(is(Kind::kList) || is(Kind::kLoop), "a list");
  return *static_cast<const List*>(data_.get());
}

const Dict& Value::dict() const {
  expect(is(Kind::kDict) || is(Kind::kNamespace), "a dict");
  return *static_cast<const Dict*>(data_.get());
}

const Node& Value::macro() const {
  expect(is(Kind::kMacro), "a macro");
  return **static_cast<const Node* const*>(data_.get());
}

void Value::assign(const Value& key, Value value) const {
  expect(is(Kind::kNamespace), "a namespace");
  value.holder_depth();
  static_cast<Dict*>(data_.get())->set(key, std::move(value));
}

int32_t Value::holder_depth() const {
  constexpr int32_t kMaxDepth = 160;  // room for the deepest JSON inside a message
  if (is(Kind::kNamespace) || is(Kind::kLoop)) throw InputError("{} cannot be kept inside a value", kind_name());
  require(depth_ < kMaxDepth, "values may be nested at most {} levels deep", kMaxDepth);
  return depth_ + 1;
}

void Dict::set(const Value& key, Value value) {
  const auto [position, is_new] = positions_.emplace(key.bytes(), members_.size());
  if (is_new) members_.emplace_back(key, Value());
  members_[position->second].second = std::move(value);
}

const Value* Dict::find(std::string_view key) const {
  const auto position = positions_.find(key);
  return position == positions_.end() ? nullptr : &members_[position->second].second;
}

}  // namespace moat::jinja
