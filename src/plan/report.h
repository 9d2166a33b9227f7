#pragma once

#include <span>

#include "plan/search.h"

namespace moat::plan {

// Memory, fit and capacity, and if it fits, speed and cost against load.
std::string describe_deployment(const LoadCurve& curve, std::span<const LoadResult> results, const Limits& limits,
                                const Constants& constants);

std::string describe_choices(std::span<const Choice> choices, const Constants& constants);

// In the columns of --points, which `moat compare` reads too.
std::string csv_header();
std::string csv_row(const LoadCurve& curve, const LoadResult& result);

}  // namespace moat::plan
