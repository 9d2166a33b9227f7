#pragma once

#include <string_view>

#include "text/jinja/budget.h"

// What a template can call. Each throws an InputError for a name or an argument that is not supported.
namespace moat::jinja {

struct Arguments {
  List positional;
  Dict named;

  // One value for each parameter, undefined where none was given.
  List bind(std::span<const std::string_view> parameters) const;
  List bind(std::initializer_list<std::string_view> parameters) const { return bind(std::span(parameters)); }
};

Value call_function(std::string_view name, const Arguments& arguments, Budget& budget);
Value call_method(std::string_view name, const Value& object, const Arguments& arguments, Budget& budget);
Value apply_filter(std::string_view name, const Value& subject, const Arguments& arguments, Budget& budget);
bool apply_test(std::string_view name, const Value& subject, const Arguments& arguments, Budget& budget);

}  // namespace moat::jinja
