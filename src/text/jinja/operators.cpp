#include "text/jinja/operators.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "base/error.h"
#include "text/jinja/printing.h"
#include "text/utf8.h"

namespace moat::jinja {
namespace {

using Kind = Value::Kind;

Value compute_integer(char symbol, int64_t left, int64_t right) {
  int64_t result = 0;
  bool overflows = false;
  if (symbol == '+') {
    overflows = __builtin_add_overflow(left, right, &result);
  } else if (symbol == '-') {
    overflows = __builtin_sub_overflow(left, right, &result);
  } else if (symbol == '*') {
    overflows = __builtin_mul_overflow(left, right, &result);
  } else if (left == INT64_MIN && right == -1) {
    overflows = true;
  } else {
    const bool rounds_down = left % right != 0 && (left < 0) != (right < 0);
    result = symbol == '%' ? left % right + (rounds_down ? right : 0) : left / right - (rounds_down ? 1 : 0);
  }
  require(!overflows, "an integer is too large");
  return Value::integer(result);
}

Value compute(std::string_view symbol, const Value& left, const Value& right) {
  const double a = left.real(), b = right.real();
  require(b != 0 || (symbol[0] != '/' && symbol != "%"), "a number is divided by zero");
  if (symbol == "/") return Value::real(a / b);
  if (left.is_integral() && right.is_integral()) return compute_integer(symbol[0], left.integer(), right.integer());
  if (symbol == "//") return Value::real(std::floor(a / b));
  if (symbol == "%") return Value::real(a - b * std::floor(a / b));
  return Value::real(symbol == "+" ? a + b : symbol == "-" ? a - b : a * b);
}

Value concatenate(const Value& left, const Value& right, Budget& budget) {
  if (left.is(Kind::kList)) {
    budget.spend_items(left.list().size() + right.list().size());
    List items = left.list();
    items.insert(items.end(), right.list().begin(), right.list().end());
    return Value(std::move(items));
  }
  TextBuilder out(budget);
  out.add(left.text());
  out.add(right.text());
  return out.take();
}

Value repeat(const SourcedText& text, int64_t times, Budget& budget) {
  TextBuilder out(budget);
  for (int64_t i = 0; i < times; ++i) out.add(text);
  return out.take();
}

bool contains(const Value& whole, const Value& part, Budget& budget) {
  if (whole.is(Kind::kDict)) return !item_of(whole, part, budget).is(Kind::kUndefined);
  if (whole.is(Kind::kString)) {
    budget.spend_bytes(whole.text().size());
    return find_bytes(whole.bytes(), part.bytes()) != std::string_view::npos;
  }
  const Value items = items_of(whole, budget);
  return std::ranges::any_of(items.list(), [&](const Value& item) { return are_equal(item, part, budget); });
}

Value loop_attribute(const Value& loop, std::string_view name) {
  const int64_t index = loop.integer(), length = std::ssize(loop.list());
  if (name == "index0" || name == "index") return Value::integer(name == "index" ? index + 1 : index);
  if (name == "revindex0" || name == "revindex")
    return Value::integer(length - (name == "revindex" ? index : index + 1));
  if (name == "first") return Value::boolean(index == 0);
  if (name == "last") return Value::boolean(index == length - 1);
  if (name == "length") return Value::integer(length);
  if (name == "previtem" && index > 0) return loop.list()[index - 1];
  if (name == "nextitem" && index < length - 1) return loop.list()[index + 1];
  return {};
}

// The positions that a slice takes are first, first + step, and so on.
struct Stride {
  int64_t first;
  int64_t step;
  int64_t count;
};

Stride stride_of(int64_t length, const Value& start, const Value& stop, const Value& step_or_none) {
  const int64_t step = step_or_none.is(Kind::kNone) ? 1 : std::clamp(step_or_none.integer(), -length - 1, length + 1);
  require(step != 0, "a slice has a step of zero");
  const int64_t lowest = step > 0 ? 0 : -1, highest = length + lowest;
  const auto place = [&](const Value& bound, int64_t absent) {
    if (bound.is(Kind::kNone)) return absent;
    return std::clamp(bound.integer() + (bound.integer() < 0 ? length : 0), lowest, highest);
  };
  const int64_t first = place(start, step > 0 ? lowest : highest), end = place(stop, step > 0 ? highest : lowest);
  return {first, step, std::max<int64_t>(0, (end - first + step - (step > 0 ? 1 : -1)) / step)};
}

Value characters_at(const SourcedText& text, const Stride& stride, Budget& budget) {
  const std::string& bytes = text.bytes();
  size_t begin = 0;
  int64_t position = 0;
  const auto move_to = [&](int64_t wanted) {
    for (; position < wanted; ++position) read_code_point(bytes, begin);
    while (position > wanted) position -= (bytes[--begin] & 0xc0) == 0x80 ? 0 : 1;
    return begin;
  };
  TextBuilder out(budget);
  const int64_t run = stride.step == 1 ? stride.count : 1;
  for (int64_t i = 0; i < stride.count; i += run) {
    const size_t first = move_to(stride.first + i * stride.step);
    out.add(text, first, move_to(position + run));
  }
  return out.take();
}

}  // namespace

Value apply_operator(std::string_view symbol, const Value& left, const Value& right, Budget& budget) {
  if (symbol == "==" || symbol == "!=") return Value::boolean(are_equal(left, right, budget) == (symbol == "=="));
  if (symbol == "<" || symbol == ">=") return Value::boolean(is_less(left, right, budget) == (symbol == "<"));
  if (symbol == ">" || symbol == "<=") return Value::boolean(is_less(right, left, budget) == (symbol == ">"));
  if (symbol == "in") return Value::boolean(contains(right, left, budget));
  if (symbol == "~") return concatenate(to_string(left, budget), to_string(right, budget), budget);
  if (symbol == "+" && (left.is(Kind::kString) || left.is(Kind::kList))) return concatenate(left, right, budget);
  if (symbol == "*" && left.is(Kind::kString)) return repeat(left.text(), right.integer(), budget);
  return compute(symbol, left, right);
}

bool are_equal(const Value& left, const Value& right, Budget& budget) {
  budget.spend_steps(1);
  if (left.is_integral() && right.is_integral()) return left.integer() == right.integer();
  if (left.is_number() && right.is_number()) return left.real() == right.real();
  if (left.kind() != right.kind()) return false;
  if (left.is(Kind::kString) || left.is(Kind::kLongInteger)) {
    budget.spend_bytes(std::min(left.text().size(), right.text().size()));
    return left.bytes() == right.bytes();
  }
  if (left.is(Kind::kList)) {
    return std::ranges::equal(left.list(), right.list(), [&](auto& a, auto& b) { return are_equal(a, b, budget); });
  }
  if (!left.is(Kind::kDict)) return left.is_absent();
  return left.dict().members().size() == right.dict().members().size() &&
         std::ranges::all_of(left.dict().members(), [&](auto& member) {
           return are_equal(member.second, item_of(right, member.first, budget), budget);
         });
}

bool is_less(const Value& left, const Value& right, Budget& budget) {
  budget.spend_steps(1);
  if (left.is_integral() && right.is_integral()) return left.integer() < right.integer();
  if (!left.is(Kind::kString)) return left.real() < right.real();
  budget.spend_bytes(std::min(left.text().size(), right.text().size()));
  return left.bytes() < right.bytes();
}

Value item_of(const Value& object, const Value& key, Budget& budget) {
  if (object.is(Kind::kUndefined)) {
    throw InputError("an undefined value has no {}", key.is(Kind::kString) ? quoted_excerpt(key.bytes()) : "items");
  }
  if (key.is(Kind::kString)) {
    if (object.is(Kind::kLoop)) return loop_attribute(object, key.bytes());
    if (!object.is(Kind::kDict) && !object.is(Kind::kNamespace)) return {};
    budget.spend_bytes(key.text().size());
    const Value* const member = object.dict().find(key.bytes());
    return member == nullptr ? Value() : *member;
  }
  if (!key.is_integral() || (!object.is(Kind::kList) && !object.is(Kind::kString))) return {};
  const int64_t length = length_of(object, budget), index = key.integer() + (key.integer() < 0 ? length : 0);
  if (index < 0 || index >= length) return {};
  return object.is(Kind::kList) ? object.list()[index] : characters_at(object.text(), {index, 1, 1}, budget);
}

Value slice_of(const Value& object, const Value& start, const Value& stop, const Value& step, Budget& budget) {
  const Stride stride = stride_of(length_of(object, budget), start, stop, step);
  if (object.is(Kind::kString)) return characters_at(object.text(), stride, budget);
  const List& whole = object.list();
  budget.spend_items(stride.count);
  List items(stride.count);
  for (int64_t i = 0; i < stride.count; ++i) items[i] = whole[stride.first + i * stride.step];
  return Value(std::move(items));
}

Value items_of(const Value& object, Budget& budget) {
  if (object.is(Kind::kList)) return object;
  budget.spend_items(length_of(object, budget));
  List items;
  if (object.is(Kind::kDict)) {
    for (const auto& [key, value] : object.dict().members()) items.push_back(key);
  } else if (object.is(Kind::kString)) {
    for (size_t next = 0; next < object.text().size();) {
      const size_t begin = next;
      read_code_point(object.bytes(), next);
      TextBuilder character(budget);
      character.add(object.text(), begin, next);
      items.push_back(character.take());
    }
  }
  return Value(std::move(items));
}

int64_t length_of(const Value& object, Budget& budget) {
  if (object.is(Kind::kUndefined)) return 0;
  if (object.is(Kind::kDict)) return std::ssize(object.dict().members());
  if (!object.is(Kind::kString)) return std::ssize(object.list());
  budget.spend_bytes(object.text().size());
  return std::ranges::count_if(object.bytes(), [](char byte) { return (byte & 0xc0) != 0x80; });
}

size_t find_bytes(std::string_view text, std::string_view part, size_t begin) {
  const void* const found = memmem(text.data() + begin, text.size() - begin, part.data(), part.size());
  return found == nullptr ? std::string_view::npos : static_cast<const char*>(found) - text.data();
}

}  // namespace moat::jinja
