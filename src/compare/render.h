#pragma once

#include "compare/ranking.h"

// Names come from users' files, and stay text in every format.
namespace moat::compare {

std::string render_terminal(const Report& report);
std::string render_markdown(const Report& report);
// A row for each standing, not rounded.
std::string render_csv(const Report& report);
// One page with no script, which loads nothing.
std::string render_html(const Report& report);

}  // namespace moat::compare
