#include <fmt/core.h>

#include <algorithm>

#include "compare/plot.h"
#include "compare/render.h"
#include "compare/tables.h"

namespace moat::compare {
namespace {

constexpr std::string_view kHead = R"(<!doctype html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>Deployments compared</title>
<style>
body { font: 15px/1.5 system-ui, sans-serif; color: #222; background: white; max-width: 78rem; margin: 2rem auto; padding: 0 1rem }
h2 { font-size: 1.15rem; margin: 2.2rem 0 .5rem }
.wide { overflow-x: auto }
table { border-collapse: collapse; font-size: 14px; font-variant-numeric: tabular-nums }
th, td { padding: .3rem .6rem; border-bottom: 1px solid #ddd; text-align: left }
th { vertical-align: bottom; border-color: #888 }
td { white-space: nowrap }
td:first-child, td:last-child { white-space: normal; min-width: 11rem }
.figure { text-align: right }
figure { display: flex; flex-wrap: wrap; align-items: center; gap: 0 1.5rem; margin: 1rem 0 }
figcaption { flex: 1 1 18rem; font-size: 14px }
figcaption ul { list-style: none; padding: 0 }
figcaption p, .notes { color: #555 }
.plot { width: 100%; max-width: 36rem }
.plot text { font-size: 13px; text-anchor: middle; fill: #444 }
.plot .end { text-anchor: end }
.grid { stroke: #e4e4e4 }
</style>
<h1>Deployments compared</h1>
)";

Series series_of(const Report& report, size_t deployment) {
  const Setup& setup = report.deployments[deployment].setup;
  return {fmt::format("{} ({}{})", label_of(setup), evidence_name(setup.evidence),
                      report.is_unlike(deployment) ? ", unlike workload" : ""),
          deployment, setup.evidence};
}

Plot speed_plot(const Report& report) {
  Plot plot{"Tokens/s for each user", "Output tokens/s a GPU"};
  for (size_t i = 0; i < report.deployments.size(); ++i) {
    Series& series = plot.series.emplace_back(series_of(report, i));
    for (const LoadPoint& point : report.deployments[i].points) {
      const double per_gpu = point.output_tok_s / report.deployments[i].setup.hardware.gpus;
      if (const auto speed = point.user_tok_s()) {
        series.marks.push_back({*speed, per_gpu});
      } else {
        series.levels.push_back(per_gpu);
      }
    }
    series.line = series.marks;
    std::ranges::sort(series.line, {}, &PlotPoint::x);
  }
  return plot;
}

Plot price_plot(const Report& report, const Ranking& ranking) {
  Plot plot{"Dollars a GPU-hour", "Dollars a million output tokens"};
  double highest_price = 0;
  for (const Standing& standing : ranking.standings) {
    if (standing.is_ranked()) highest_price = std::max(highest_price, standing.cost->per_gpu_hour);
  }
  for (const Standing& standing : ranking.standings) {
    if (!standing.is_ranked()) continue;
    const int gpus = report.deployments[standing.deployment].setup.hardware.gpus;
    const auto at_price = [&](double price) {
      Cost cost = *standing.cost;
      cost.per_gpu_hour = price;
      return PlotPoint{price, standing.dollars_per_million() * cost.per_hour(gpus) / standing.cost->per_hour(gpus)};
    };
    Series& series = plot.series.emplace_back(series_of(report, standing.deployment));
    series.line = {at_price(0), at_price(2 * highest_price)};
    series.marks = {at_price(standing.cost->per_gpu_hour)};
  }
  return plot;
}

std::string figure_html(const Plot& plot, std::string_view caption) {
  if (plot.series.empty()) return "";
  std::string legend;
  for (const Series& series : plot.series) {
    legend += fmt::format("<li>{} {}</li>", swatch_svg(series), html_text(series.label));
  }
  return fmt::format("<figure>{}<figcaption><ul>{}</ul><p>{}</p></figcaption></figure>\n", plot_svg(plot), legend,
                     caption);
}

std::string table_html(const Table& table) {
  const auto cell = [&](const char* tag, size_t column, const std::string& text) {
    return fmt::format("<{0}{1}>{2}</{0}>", tag, table.columns[column].is_figure ? R"( class="figure")" : "",
                       html_text(text));
  };
  std::string html = fmt::format("<h2>{}</h2>\n<div class=\"wide\"><table><tr>", html_text(table.title));
  for (size_t i = 0; i < table.columns.size(); ++i) html += cell("th", i, table.columns[i].heading);
  for (const auto& row : table.rows) {
    html += "</tr>\n<tr>";
    for (size_t i = 0; i < row.size(); ++i) html += cell("td", i, row[i]);
  }
  return html + "</tr></table></div>\n";
}

}  // namespace

std::string render_html(const Report& report) {
  std::string html = fmt::format("{}<p>{}</p>\n", kHead, html_text(introduction(report)));
  for (const Ranking& ranking : report.rankings) {
    html += table_html(make_table(report, ranking));
    html += figure_html(price_plot(report, ranking),
                        "Cost against price. A dot is the price given; follow its line to another. Lower is better.");
  }
  html += "<h2>Throughput against each user's speed</h2>\n";
  html += figure_html(speed_plot(report),
                      "A dot is one load; up and to the right is better. A triangle at the edge is a throughput whose "
                      "speed for each user was not given.");
  html += "<ul class=\"notes\">";
  for (const std::string& note : footnotes(report)) html += fmt::format("<li>{}</li>", html_text(note));
  return html + "</ul>\n</html>\n";
}

}  // namespace moat::compare
