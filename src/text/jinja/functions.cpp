#include <algorithm>
#include <array>
#include <ctime>

#include "base/error.h"
#include "text/jinja/builtins.h"
#include "text/jinja/operators.h"
#include "text/jinja/printing.h"
#include "text/utf8.h"

namespace moat::jinja {
namespace {

using Kind = Value::Kind;

Value range(const Arguments& arguments, Budget& budget) {
  const List given = arguments.bind({"start", "stop", "step"});
  const bool has_start = !given[1].is_absent();
  const int64_t stop = given[has_start ? 1 : 0].integer(), step = given[2].is_absent() ? 1 : given[2].integer();
  require(step != 0, "a range has a step of zero");
  List items;
  for (int64_t next = has_start ? given[0].integer() : 0; step > 0 ? next < stop : next > stop;) {
    budget.spend_items(1);
    items.push_back(Value::integer(next));
    if (__builtin_add_overflow(next, step, &next)) break;
  }
  return Value(std::move(items));
}

Value format_now(const std::string& format, Budget& budget) {
  std::array<char, 256> text{};
  budget.spend_bytes(format.size() + text.size());
  const std::time_t now = std::time(nullptr);
  std::tm local{};
  localtime_r(&now, &local);
  return Value::string(to_valid_utf8({text.data(), std::strftime(text.data(), text.size(), format.c_str(), &local)}));
}

[[noreturn]] void raise(const Value& message, Budget& budget) {
  constexpr size_t kMaxBytes = 400;
  throw InputError("{}", Utf8Decoder().push(std::string_view(to_string(message, budget).bytes()).substr(0, kMaxBytes)));
}

std::optional<bool> test_kind(std::string_view name, const Value& subject) {
  if (name == "defined" || name == "undefined") return subject.is(Kind::kUndefined) == (name == "undefined");
  if (name == "true" || name == "false") return subject.is(Kind::kBoolean) && subject.is_true() == (name == "true");
  if (name == "none") return subject.is(Kind::kNone);
  if (name == "boolean") return subject.is(Kind::kBoolean);
  if (name == "integer") return subject.is(Kind::kInteger) || subject.is(Kind::kLongInteger);
  if (name == "float") return subject.is(Kind::kFloat);
  if (name == "number") return subject.is_number() || subject.is(Kind::kLongInteger);
  if (name == "string") return subject.is(Kind::kString);
  if (name == "mapping") return subject.is(Kind::kDict);
  if (name == "odd" || name == "even") return (subject.integer() % 2 == 0) == (name == "even");
  if (name != "iterable" && name != "sequence") return std::nullopt;
  return subject.is(Kind::kUndefined) || subject.is(Kind::kString) || subject.is(Kind::kList) ||
         subject.is(Kind::kDict);
}

}  // namespace

List Arguments::bind(std::span<const std::string_view> parameters) const {
  require(positional.size() <= parameters.size(), "a call has too many arguments");
  List values = positional;
  values.resize(parameters.size());
  for (const auto& [name, value] : named.members()) {
    const auto parameter = std::ranges::find(parameters, name.bytes());
    if (parameter == parameters.end())
      throw InputError("the argument {} is not supported", quoted_excerpt(name.bytes()));
    values[parameter - parameters.begin()] = value;
  }
  return values;
}

Value call_function(std::string_view name, const Arguments& arguments, Budget& budget) {
  if (name == "range") return range(arguments, budget);
  if (name == "strftime_now") return format_now(arguments.bind({"format"})[0].bytes(), budget);
  if (name == "raise_exception") raise(arguments.bind({"message"})[0], budget);
  require(name == "namespace" || name == "dict", "the function {} is not supported", quoted_excerpt(name));
  require(arguments.positional.empty(), "{} takes only named arguments", name);
  return name == "dict" ? Value(arguments.named) : Value::name_space(arguments.named);
}

bool apply_test(std::string_view name, const Value& subject, const Arguments& arguments, Budget& budget) {
  const Value other = arguments.bind({"other"})[0];
  if (const std::optional<bool> result = test_kind(name, subject)) return *result;
  if (name == "sameas") return subject.kind() == other.kind() && are_equal(subject, other, budget);
  if (name == "divisibleby") return !apply_operator("%", subject, other, budget).is_true();
  constexpr std::array<std::pair<std::string_view, std::string_view>, 8> kComparisons = {{{"equalto", "=="},
                                                                                          {"eq", "=="},
                                                                                          {"ne", "!="},
                                                                                          {"lt", "<"},
                                                                                          {"le", "<="},
                                                                                          {"gt", ">"},
                                                                                          {"ge", ">="},
                                                                                          {"in", "in"}}};
  for (const auto& [word, symbol] : kComparisons) {
    if (name == word || name == symbol) return apply_operator(symbol, subject, other, budget).is_true();
  }
  throw InputError("the test {} is not supported", quoted_excerpt(name));
}

}  // namespace moat::jinja
