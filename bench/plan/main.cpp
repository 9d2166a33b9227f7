// Fits the planner's constants to a table of measurements. Prints each row's prediction with its deployment left out of
// the fit, then the errors and the constants for src/plan/fitted_constants.cpp.
#include <fmt/core.h>

#include <cmath>

#include "base/error.h"
#include "plan/fit.h"
#include "text/saved_text.h"

namespace moat::plan {
namespace {

std::string ratio(std::optional<double> predicted, std::optional<double> measured) {
  return predicted && measured ? fmt::format("{:.2f}", *predicted / *measured) : "";
}

void print_fit(const std::string& file) {
  const CsvTable table = read_point_table(read_whole_file(file), file);
  const GpuCatalog gpus;
  std::vector<Point> points;
  for (const CsvRow& row : table.rows()) points.push_back(read_point(table, row, gpus));
  const std::vector<Observation> observations = observe(points, first_guess());
  const std::vector<Figures> held_out = predict_held_out(observations);

  fmt::print("{:<76}{:>7}{:>7}{:>7}\n", "predicted / measured", "tok/s", "TTFT", "TPOT");
  for (size_t i = 0; i < observations.size(); ++i) {
    const Point& point = observations[i].point;
    fmt::print("{:<36}{:<20}{:>7}{:>6}{:>7}{:>7}{:>7}{:>7}\n", own_scope(point.setup).name, point.setup.layout(),
               point.load.input_tokens, point.load.output_tokens, point.load.users,
               ratio(held_out[i].output_tokens_per_second, point.measured.output_tokens_per_second),
               ratio(held_out[i].ttft_seconds, point.measured.ttft_seconds),
               ratio(held_out[i].tpot_seconds, point.measured.tpot_seconds));
  }
  const Constants constants = fit_shared_constants(observations);
  for (const auto& [name, errors] : {std::pair("left out", median_errors(observations, held_out)),
                                     std::pair("in the fit", median_errors(observations, constants))}) {
    fmt::print("{}: .ttft = {:.2f}, .tpot = {:.2f}, .throughput = {:.2f}\n", name, errors.ttft, errors.tpot,
               errors.throughput);
  }
  for (const auto& [key, factor] : constants.factors) {
    if (std::abs(factor - 1) >= 0.005)
      fmt::print("{{{{\"{}\", {}}}, {:.2f}}},\n", key.first, term_name(key.second), factor);
  }
}

}  // namespace
}  // namespace moat::plan

int main(int argc, char** argv) try {
  moat::require(argc == 2, "usage: plan_fit MEASUREMENTS.csv");
  moat::plan::print_fit(argv[1]);
} catch (const std::exception& error) {
  fmt::print(stderr, "{}\n", error.what());
  return 1;
}
