#include <algorithm>
#include <charconv>
#include <cmath>
#include <map>

#include "base/error.h"
#include "text/jinja/builtins.h"
#include "text/jinja/operators.h"
#include "text/jinja/printing.h"
#include "text/utf8.h"

namespace moat::jinja {
namespace {

using Kind = Value::Kind;

struct Call {
  std::string_view name;
  const Value& subject;
  const Arguments& arguments;
  Budget& budget;

  // For a filter that visits each.
  List items() const {
    const Value all = items_of(subject, budget);
    budget.spend_items(all.list().size());
    return all.list();
  }

  // What is left for the test or filter that the first `count` arguments name.
  Arguments arguments_after(size_t count) const {
    const List& all = arguments.positional;
    return {{all.begin() + std::min(count, all.size()), all.end()}, arguments.named};
  }

  // `path` is absent, an index, or keys with dots between them.
  Value attribute(Value item, const Value& path) const {
    if (!path.is(Kind::kString)) return path.is_absent() ? item : item_of(item, path, budget);
    const Value keys = call_method("split", path, {{Value::string(".")}}, budget);
    for (const Value& key : keys.list()) item = item_of(item, key, budget);
    return item;
  }

  Value sort_key(const Value& item, const Value& path, const Value& is_case_sensitive) const {
    Value key = attribute(item, path);
    return key.is(Kind::kString) && !is_case_sensitive.is_true() ? call_method("lower", key, {}, budget) : key;
  }
};

// Spaces by their number, or a string as it is.
Value indentation(const Value& width, Budget& budget) {
  return width.is(Kind::kString) ? width : apply_operator("*", Value::string(" "), width, budget);
}

Value as_string_method(const Call& call) {
  const std::string_view method = call.name == "trim" ? "strip" : call.name;
  return call_method(method, to_string(call.subject, call.budget), call.arguments, call.budget);
}

Value with_default(const Call& call) {
  const List given = call.arguments.bind({"default_value", "boolean"});
  if (given[1].is_true() ? call.subject.is_true() : !call.subject.is(Kind::kUndefined)) return call.subject;
  return given[0].is(Kind::kUndefined) ? Value::string("") : given[0];
}

// transformers' own, which unlike Jinja's escapes no HTML.
Value to_json(const Call& call) {
  const List given = call.arguments.bind({"ensure_ascii", "indent", "separators", "sort_keys"});
  JsonStyle style{.escapes_non_ascii = given[0].is_true(), .sorts_keys = given[3].is_true()};
  const auto option = [&](const Value& value) {
    call.budget.spend_bytes(value.text().size());
    return value.bytes();
  };
  if (!given[1].is_absent()) {
    style.indent = option(indentation(given[1], call.budget));
    style.after_item = ",";
  }
  if (!given[2].is_absent()) {
    style.after_item = option(item_of(given[2], Value::integer(0), call.budget));
    style.after_key = option(item_of(given[2], Value::integer(1), call.budget));
  }
  TextBuilder out(call.budget);
  print_json(call.subject, style, out);
  return out.take();
}

Value indent(const Call& call) {
  const List given = call.arguments.bind({"width", "first", "blank"});
  const Value margin = indentation(given[0].is_absent() ? Value::integer(4) : given[0], call.budget);
  const Value lines = call_method("split", call.subject, {{Value::string("\n")}}, call.budget);
  TextBuilder out(call.budget);
  for (const Value& line : lines.list()) {
    const bool is_first = &line == lines.list().data();
    if (!is_first) out.add("\n");
    if (is_first ? given[1].is_true() : line.is_true() || given[2].is_true()) out.add(margin.text());
    out.add(line.text());
  }
  return out.take();
}

Value to_number(const Call& call) {
  constexpr double kIntegerBound = 0x1p63;
  Value fallback = call.arguments.bind({"default"})[0];
  const bool wants_integer = call.name == "int";
  if (wants_integer && call.subject.is_integral()) return Value::integer(call.subject.integer());
  double number = call.subject.is_number() ? call.subject.real() : NAN;
  if (call.subject.is(Kind::kString)) {
    const Value text = call_method("strip", call.subject, {}, call.budget);
    const char* const end = text.bytes().data() + text.bytes().size();
    if (std::from_chars(text.bytes().data(), end, number).ptr != end) number = NAN;
  }
  if (std::isnan(number) && !fallback.is(Kind::kUndefined)) return fallback;
  if (std::isnan(number)) number = 0;
  require(!wants_integer || std::abs(number) < kIntegerBound, "an integer is too large");
  return wants_integer ? Value::integer(static_cast<int64_t>(number)) : Value::real(number);
}

Value join(const Call& call) {
  const List given = call.arguments.bind({"d", "attribute"});
  List parts = call.items();
  for (Value& part : parts) part = to_string(call.attribute(part, given[1]), call.budget);
  return call_method("join", to_string(given[0], call.budget), {{Value(std::move(parts))}}, call.budget);
}

Value map(const Call& call) {
  if (!call.subject.is_true()) return Value(List());
  List items = call.items();
  if (call.arguments.positional.empty()) {
    const List given = call.arguments.bind({"attribute", "default"});
    for (Value& item : items) item = call.attribute(item, given[0]);
    std::ranges::replace_if(items, [](const Value& item) { return item.is(Kind::kUndefined); }, given[1]);
  } else {
    const std::string& filter = call.arguments.positional[0].bytes();
    require(filter != "map", "map cannot apply map");
    const Arguments rest = call.arguments_after(1);
    for (Value& item : items) item = apply_filter(filter, item, rest, call.budget);
  }
  return Value(std::move(items));
}

Value select(const Call& call) {
  if (!call.subject.is_true()) return Value(List());
  const List& given = call.arguments.positional;
  const size_t test = call.name.ends_with("attr") ? 1 : 0;
  require(given.size() >= test, "{} needs an attribute", call.name);
  const Arguments rest = call.arguments_after(test + 1);
  List items = call.items();
  std::erase_if(items, [&](const Value& item) {
    const Value value = test == 1 ? call.attribute(item, given[0]) : item;
    const bool passes =
        given.size() > test ? apply_test(given[test].bytes(), value, rest, call.budget) : value.is_true();
    return passes != call.name.starts_with("select");
  });
  return Value(std::move(items));
}

// A tree stays sound even if the order is not, as with NaN.
List sorted(const Call& call, const List& items, const Value& path, const Value& is_case_sensitive, bool descends) {
  const auto precedes = [&](const Value& a, const Value& b) {
    return descends ? is_less(b, a, call.budget) : is_less(a, b, call.budget);
  };
  std::multimap<Value, Value, decltype(precedes)> tree(precedes);
  for (const Value& item : items) tree.emplace(call.sort_key(item, path, is_case_sensitive), item);
  List result;
  for (const auto& [key, item] : tree) result.push_back(item);
  return result;
}

Value sort(const Call& call) {
  const List given = call.arguments.bind({"reverse", "case_sensitive", "attribute"});
  return Value(sorted(call, call.items(), given[2], given[1], given[0].is_true()));
}

Value sort_dict(const Call& call) {
  const Value is_case_sensitive = call.arguments.bind({"case_sensitive"})[0];
  const Value members = call_method("items", call.subject, {}, call.budget);
  return Value(sorted(call, members.list(), Value::integer(0), is_case_sensitive, false));
}

Value extreme(const Call& call) {
  const List given = call.arguments.bind({"case_sensitive", "attribute"});
  const List items = sorted(call, call.items(), given[1], given[0], call.name == "max");
  return items.empty() ? Value() : items.front();
}

Value unique(const Call& call) {
  const List given = call.arguments.bind({"case_sensitive", "attribute"});
  Dict firsts;
  for (const Value& item : call.items()) {
    const Value key = to_string(Value(List{call.sort_key(item, given[1], given[0])}), call.budget);
    if (firsts.find(key.bytes()) == nullptr) firsts.set(key, item);
  }
  return call_method("values", Value(std::move(firsts)), {}, call.budget);
}

Value apply_without_arguments(const Call& call) {
  const auto& [name, subject, arguments, budget] = call;
  if (name == "length" || name == "count") return Value::integer(length_of(subject, budget));
  if (name == "string" || name == "safe") return to_string(subject, budget);
  if (name == "list") return items_of(subject, budget);
  if (name == "items") return subject.is(Kind::kUndefined) ? Value(List()) : call_method(name, subject, {}, budget);
  if (name == "reverse") return slice_of(subject, Value::none(), Value::none(), Value::integer(-1), budget);
  require(name == "first" || name == "last", "the filter {} is not supported", quoted_excerpt(name));
  return item_of(items_of(subject, budget), Value::integer(name == "first" ? 0 : -1), budget);
}

constexpr std::pair<std::string_view, Value (*)(const Call&)> kFiltersWithArguments[] = {
    {"trim", as_string_method},
    {"replace", as_string_method},
    {"upper", as_string_method},
    {"lower", as_string_method},
    {"capitalize", as_string_method},
    {"default", with_default},
    {"d", with_default},
    {"tojson", to_json},
    {"indent", indent},
    {"int", to_number},
    {"float", to_number},
    {"join", join},
    {"map", map},
    {"select", select},
    {"reject", select},
    {"selectattr", select},
    {"rejectattr", select},
    {"sort", sort},
    {"dictsort", sort_dict},
    {"min", extreme},
    {"max", extreme},
    {"unique", unique}};

}  // namespace

Value apply_filter(std::string_view name, const Value& subject, const Arguments& arguments, Budget& budget) {
  budget.spend_steps(1);
  const Call call{name, subject, arguments, budget};
  for (const auto& [filter_name, filter] : kFiltersWithArguments) {
    if (name == filter_name) return filter(call);
  }
  Value result = apply_without_arguments(call);
  arguments.bind({});
  return result;
}

}  // namespace moat::jinja
