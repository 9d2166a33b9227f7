#pragma once

#include "plan/points.h"

namespace moat::plan {

// The number that ends where `words` begin, or that begins where they end.
std::optional<double> number_before(std::string_view text, std::string_view words);
std::optional<double> number_after(std::string_view text, std::string_view words);

// Takes from a row's note the settings that have no column. docs/plan.md lists the phrases.
void apply_note(std::string_view note, Point& point);

}  // namespace moat::plan
