#pragma once

#include <string_view>

// Numbers as people type them: 2.50, 2,50, $2.50, 1,568.5, 1 568, 70%, 1e3.
namespace moat {

enum class DecimalMark { kUnknown, kPoint, kComma };

bool is_typed_number(std::string_view text);

// What the text itself shows. "1,568" shows nothing, since its comma could be either mark.
DecimalMark decimal_mark_in(std::string_view text);

// `usual` settles the texts that show no mark of their own. Throws an InputError for one that it leaves in doubt, and
// for anything that is not a finite number.
double parse_typed_number(std::string_view text, DecimalMark usual);

}  // namespace moat
