#include "compare/plot.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cmath>

namespace moat::compare {
namespace {

constexpr double kWidth = 460;
constexpr double kHeight = 290;

// Those of Okabe and Ito's colours that show on white, which colour-blind readers can tell apart.
constexpr std::array kColors = {"#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#444444"};

struct Axis {
  double step = 1;
  int steps = 1;

  explicit Axis(double largest) {
    const double reach = largest > 0 ? 1.1 * largest : 1;
    const double decade = std::pow(10, std::floor(std::log10(reach / 6)));
    for (const double factor : {1, 2, 5, 10}) {
      step = factor * decade;
      steps = static_cast<int>(std::ceil(reach / step));
      if (steps <= 6) break;
    }
  }
  double share(double value) const { return value / (step * steps); }
};

const char* color_of(const Series& series) { return kColors[series.color % kColors.size()]; }

std::string line_svg(const Series& series, std::string_view points) {
  const char* dashes = series.evidence == Evidence::kMeasured    ? "none"
                       : series.evidence == Evidence::kRehearsed ? "8 4"
                                                                 : "2 4";
  return fmt::format(R"(<polyline points="{}" fill="none" stroke="{}" stroke-width="2" stroke-dasharray="{}"/>)",
                     points, color_of(series), dashes);
}

// Only what was measured is filled in.
std::string mark_svg(const Series& series, PlotPoint at, std::string_view outline, std::string_view tip) {
  return fmt::format(R"(<path d="M{:.1f} {:.1f}{}" stroke="{}" stroke-width="1.5" fill="{}"><title>{}</title></path>)",
                     at.x, at.y, outline, color_of(series),
                     series.evidence == Evidence::kMeasured ? color_of(series) : "white", html_text(tip));
}

constexpr std::string_view kDot = "m-4 0a4 4 0 1 0 8 0a4 4 0 1 0-8 0";
constexpr std::string_view kArrow = "m0-5l10 5l-10 5z";

std::string frame_svg(const Plot& plot, const Axis& x, const Axis& y) {
  std::string svg;
  for (int i = 0; i <= x.steps; ++i) {
    svg += fmt::format(R"(<path class="grid" d="M{0:.1f} 0v{1}"/><text x="{0:.1f}" y="{2}">{3:g}</text>)",
                       kWidth * i / x.steps, kHeight, kHeight + 18, i * x.step);
  }
  for (int i = 0; i <= y.steps; ++i) {
    svg += fmt::format(
        R"(<path class="grid" d="M0 {0:.1f}h{1}"/><text class="end" x="-8" y="{0:.1f}" dy="4">{2:g}</text>)",
        kHeight - kHeight * i / y.steps, kWidth, i * y.step);
  }
  return svg +
         fmt::format(R"svg(<text x="{}" y="{}">{}</text><text transform="rotate(-90)" x="{}" y="-48">{}</text>)svg",
                     kWidth / 2, kHeight + 40, html_text(plot.x_label), -kHeight / 2, html_text(plot.y_label));
}

}  // namespace

std::string plot_svg(const Plot& plot) {
  PlotPoint largest;
  for (const Series& series : plot.series) {
    for (const auto [x, y] : series.marks) largest = {std::max(largest.x, x), std::max(largest.y, y)};
    for (const double y : series.levels) largest.y = std::max(largest.y, y);
  }
  const Axis x_axis(largest.x);
  const Axis y_axis(largest.y);
  const auto place = [&](double x, double y) {
    return PlotPoint{kWidth * x_axis.share(x), kHeight * (1 - y_axis.share(y))};
  };

  std::string lines;
  std::string marks;
  for (const Series& series : plot.series) {
    std::string points;
    for (const auto [x, y] : series.line) points += fmt::format("{:.1f},{:.1f} ", place(x, y).x, place(x, y).y);
    lines += line_svg(series, points);
    for (const auto [x, y] : series.marks) {
      marks += mark_svg(series, place(x, y), kDot, fmt::format("{}: {:.4g}, {:.4g}", series.label, x, y));
    }
    for (const double y : series.levels) {
      marks += mark_svg(series, place(0, y), kArrow, fmt::format("{}: {:.4g}", series.label, y));
    }
  }
  // An inner svg element clips what it holds.
  return fmt::format(
      R"(<svg class="plot" viewBox="-64 -12 {} {}" role="img" aria-label="{} against {}">{}<svg width="{}" height="{}">{}</svg>{}</svg>)",
      kWidth + 84, kHeight + 60, html_text(plot.y_label), html_text(plot.x_label), frame_svg(plot, x_axis, y_axis),
      kWidth, kHeight, lines, marks);
}

std::string swatch_svg(const Series& series) {
  return fmt::format(R"(<svg width="40" height="12" aria-hidden="true">{}{}</svg>)", line_svg(series, "0,6 40,6"),
                     mark_svg(series, {20, 6}, kDot, series.label));
}

std::string html_text(std::string_view text) {
  std::string escaped;
  for (const char c : text) {
    const bool is_special = std::string_view("&<>\"'").find(c) != std::string_view::npos;
    escaped += is_special ? fmt::format("&#{};", int{c}) : std::string(1, c);
  }
  return escaped;
}

}  // namespace moat::compare
