#pragma once

#include <string_view>

#include "text/jinja/budget.h"

// Python's operators, as Jinja applies them. Each throws an InputError where Python would raise.
namespace moat::jinja {

// Arithmetic, comparisons, `~` and `in`.
Value apply_operator(std::string_view symbol, const Value& left, const Value& right, Budget& budget);

bool are_equal(const Value& left, const Value& right, Budget& budget);
bool is_less(const Value& left, const Value& right, Budget& budget);

// An item or an attribute; undefined if there is none.
Value item_of(const Value& object, const Value& key, Budget& budget);
Value slice_of(const Value& object, const Value& start, const Value& stop, const Value& step, Budget& budget);

// The list of what a loop over `object` visits.
Value items_of(const Value& object, Budget& budget);
int64_t length_of(const Value& object, Budget& budget);

// Takes linear time, which string_view::find does not promise.
size_t find_bytes(std::string_view text, std::string_view part, size_t begin = 0);

}  // namespace moat::jinja
