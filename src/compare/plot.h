#pragma once

#include <string>
#include <vector>

#include "compare/result.h"

namespace moat::compare {

struct PlotPoint {
  double x = 0;
  double y = 0;
};

struct Series {
  std::string label;
  size_t color = 0;
  Evidence evidence = Evidence::kMeasured;
  std::vector<PlotPoint> line;
  std::vector<PlotPoint> marks;
  std::vector<double> levels;  // values of y whose x is not known, which are marked at the edge
};

// Both axes start at zero and reach every mark. Lines are cut off at the frame.
struct Plot {
  std::string x_label;
  std::string y_label;
  std::vector<Series> series;
};

std::string plot_svg(const Plot& plot);
// A sample of the series' line and mark, for a legend.
std::string swatch_svg(const Series& series);

// Safe in the content of an element or in a quoted attribute.
std::string html_text(std::string_view text);

}  // namespace moat::compare
