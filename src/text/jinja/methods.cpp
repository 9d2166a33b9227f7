#include <algorithm>

#include "base/error.h"
#include "text/jinja/builtins.h"
#include "text/jinja/operators.h"
#include "text/unicode.h"
#include "text/utf8.h"

namespace moat::jinja {
namespace {

using Kind = Value::Kind;

Value part_of(const SourcedText& text, size_t begin, size_t end, Budget& budget) {
  budget.spend_items(1);
  TextBuilder out(budget);
  out.add(text, begin, end);
  return out.take();
}

Value strip(std::string_view name, const SourcedText& text, const Value& characters, Budget& budget) {
  const auto is_stripped = [&](char32_t c) {
    if (characters.is_absent()) return is_python_space(c);
    std::string spelling;
    append_code_point(c, spelling);
    budget.spend_bytes(characters.text().size());
    return characters.bytes().find(spelling) != std::string::npos;
  };
  const std::string_view bytes = text.bytes();
  const size_t end = name == "lstrip" ? bytes.size() : size_before_trailing(bytes, is_stripped);
  return part_of(text, name == "rstrip" ? 0 : size_of_leading(bytes.substr(0, end), is_stripped), end, budget);
}

// A negative limit is none.
List split(const SourcedText& text, const Value& separator, int64_t limit, Budget& budget) {
  const std::string_view bytes = text.bytes();
  List parts;
  const auto may_split = [&] { return std::ssize(parts) != limit; };
  size_t begin = 0;
  if (separator.is_absent()) {
    while ((begin += size_of_leading(bytes.substr(begin), is_python_space)) < bytes.size()) {
      const bool is_last = !may_split();
      const size_t size =
          size_of_leading(bytes.substr(begin), [&](char32_t c) { return is_last || !is_python_space(c); });
      parts.push_back(part_of(text, begin, begin + size, budget));
      begin += size;
    }
    return parts;
  }
  require(!separator.bytes().empty(), "a separator is empty");
  while (may_split()) {
    const size_t end = find_bytes(bytes, separator.bytes(), begin);
    if (end == std::string_view::npos) break;
    parts.push_back(part_of(text, begin, end, budget));
    begin = end + separator.text().size();
  }
  parts.push_back(part_of(text, begin, bytes.size(), budget));
  return parts;
}

Value join(const SourcedText& separator, const List& parts, Budget& budget) {
  TextBuilder out(budget);
  for (const Value& part : parts) {
    if (&part != parts.data()) out.add(separator);
    out.add(part.text());
  }
  return out.take();
}

bool has_affix(std::string_view name, std::string_view text, const Value& affixes, Budget& budget) {
  const auto matches = [&](const Value& affix) {
    budget.spend_bytes(1 + std::min(text.size(), affix.text().size()));
    return name == "startswith" ? text.starts_with(affix.bytes()) : text.ends_with(affix.bytes());
  };
  return affixes.is(Kind::kList) ? std::ranges::any_of(affixes.list(), matches) : matches(affixes);
}

// Sizes can change, so the result is the template's only if all of `text` is.
Value change_case(std::string_view name, const SourcedText& text, Budget& budget) {
  const std::string_view bytes = text.bytes();
  size_t upper = name == "upper" ? bytes.size() : 0;
  if (name == "capitalize" && !bytes.empty()) read_code_point(bytes, upper);
  TextBuilder out(budget);
  out.add(to_upper(bytes.substr(0, upper)) + to_lower(bytes.substr(upper)),
          text.find_not(Source::kTemplate) == text.size() ? Source::kTemplate : Source::kRequest);
  return out.take();
}

Value call_string_method(std::string_view name, const SourcedText& text, const Arguments& arguments, Budget& budget) {
  if (name == "startswith" || name == "endswith") {
    return Value::boolean(has_affix(name, text.bytes(), arguments.bind({"affix"})[0], budget));
  }
  budget.spend_bytes(text.size());
  const auto limit = [](const Value& given) { return given.is_absent() ? -1 : given.integer(); };
  if (name == "strip" || name == "lstrip" || name == "rstrip") {
    return strip(name, text, arguments.bind({"chars"})[0], budget);
  }
  if (name == "split") {
    const List given = arguments.bind({"sep", "maxsplit"});
    return Value(split(text, given[0], limit(given[1]), budget));
  }
  if (name == "replace") {
    const List given = arguments.bind({"old", "new", "count"});
    require(!given[0].is_absent(), "replace needs a string to look for");
    return join(given[1].text(), split(text, given[0], limit(given[2]), budget), budget);
  }
  if (name == "join") return join(text, items_of(arguments.bind({"items"})[0], budget).list(), budget);
  require(name == "upper" || name == "lower" || name == "capitalize", "a string's method {} is not supported",
          quoted_excerpt(name));
  arguments.bind({});
  return change_case(name, text, budget);
}

Value call_dict_method(std::string_view name, const Value& dict, const Arguments& arguments, Budget& budget) {
  if (name == "get") {
    const List given = arguments.bind({"key", "default"});
    if (Value member = item_of(dict, given[0], budget); !member.is(Kind::kUndefined)) return member;
    return arguments.positional.size() > 1 ? given[1] : Value::none();
  }
  require(name == "keys" || name == "values" || name == "items", "a dict's method {} is not supported",
          quoted_excerpt(name));
  arguments.bind({});
  budget.spend_items(3 * dict.dict().members().size());
  List items;
  for (const auto& [key, value] : dict.dict().members()) {
    items.push_back(name == "keys" ? key : name == "values" ? value : Value(List{key, value}));
  }
  return Value(std::move(items));
}

}  // namespace

Value call_method(std::string_view name, const Value& object, const Arguments& arguments, Budget& budget) {
  if (object.is(Kind::kString)) return call_string_method(name, object.text(), arguments, budget);
  if (object.is(Kind::kDict)) return call_dict_method(name, object, arguments, budget);
  throw InputError("{} has no method {}", object.kind_name(), quoted_excerpt(name));
}

}  // namespace moat::jinja
