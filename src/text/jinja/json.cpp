#include "text/jinja/json.h"

#include <nlohmann/json.hpp>

#include "text/json.h"

namespace moat::jinja {
namespace {

using nlohmann::json;

class Builder {
 public:
  bool null() { return add(Value::none()); }
  bool boolean(bool value) { return add(Value::boolean(value)); }
  bool number_integer(int64_t value) { return add(Value::integer(value)); }
  bool string(std::string& value) { return add(Value::string(value)); }
  bool key(std::string& name) { return string(name); }
  bool start_object(size_t /*size*/) { return open(); }
  bool start_array(size_t /*size*/) { return open(); }
  bool end_array() { return add(Value(close())); }
  static bool binary(json::binary_t& /*value*/) { return false; }
  static bool parse_error(size_t /*position*/, const std::string& /*token*/, const json::exception&) { return false; }

  bool number_unsigned(uint64_t value) {
    return add(std::in_range<int64_t>(value) ? Value::integer(value) : Value::long_integer(std::to_string(value)));
  }

  bool number_float(double value, const std::string& source) {
    return add(source.find_first_of(".eE") == std::string::npos ? Value::long_integer(source) : Value::real(value));
  }

  bool end_object() {
    const List items = close();
    Dict members;
    for (size_t i = 0; i < items.size(); i += 2) members.set(items[i], items[i + 1]);
    return add(Value(std::move(members)));
  }

  const Value& root() const { return open_.front().front(); }

 private:
  bool add(Value value) {
    open_.back().push_back(std::move(value));
    return true;
  }

  bool open() {
    open_.emplace_back();
    return std::ssize(open_) <= kMaxJsonDepth + 1;
  }

  List close() {
    List items = std::move(open_.back());
    open_.pop_back();
    return items;
  }

  std::vector<List> open_{1};  // an open object holds its keys and values in turn
};

}  // namespace

std::optional<Value> from_json(std::string_view text) {
  Builder builder;
  if (text.find('\0') != std::string_view::npos || !json::sax_parse(text, &builder)) return std::nullopt;
  return builder.root();
}

}  // namespace moat::jinja
