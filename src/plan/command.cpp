#include "plan/command.h"

#include <cmath>

#include "base/error.h"
#include "plan/fit.h"
#include "plan/report.h"
#include "plan/trace_replay.h"
#include "text/saved_text.h"

namespace moat::plan {
namespace {

constexpr int kNothingFits = 2;

GpuCatalog catalog_of(const Question& question) {
  GpuCatalog catalog;
  for (const std::string& file : question.gpu_files) catalog.extend(read_whole_file(file), file);
  for (const auto& [name, dollars] : question.prices) catalog.set_price(name, dollars);
  return catalog;
}

Setup base_setup(const Question& question) {
  Setup setup = question.settings;
  setup.model = find_model(question.model);
  if (question.weights) set_precision(setup.model, *question.weights);
  require(!setup.accept_length || question.space.proposals.value_or(0) > 0, "--accept-length needs --proposals");
  return setup;
}

// Without degrees, each node is a stage, since collectives between nodes are slow.
Setup single_setup(const Question& question, const GpuCatalog& catalog) {
  require(question.gpus && question.gpu_names.size() == 1,
          "one deployment needs --gpu and --gpus, as in --gpu H200 --gpus 16");
  const SearchSpace& space = question.space;
  const int32_t gpus = question.gpus.value();
  Setup setup = base_setup(question);
  setup.gpu = catalog.find(question.gpu_names.front());
  const int32_t usual_tp = gpus <= setup.gpu.scale_up_gpus ? gpus : kNodeGpus;
  setup.options.tp_size = space.tp.value_or(space.pp ? std::max(gpus / *space.pp, 1) : usual_tp);
  setup.options.pp_size = space.pp.value_or(std::max(gpus / setup.tp(), 1));
  setup.options.dcp_size = space.dcp.value_or(1);
  setup.proposals = space.proposals.value_or(0);
  require(setup.gpus() == gpus, "--gpus {} is not TP{} x PP{}; give --tp-size and --pp-size whose product it is", gpus,
          setup.tp(), setup.pp());
  check_setup(setup);
  return setup;
}

std::string percent(double error) { return std::isnan(error) ? "unknown" : fmt::format("{:.1f}%", 100 * error); }

Point point_of(const CalibrationRun& run, Setup setup) {
  require(!run.accept_length || setup.proposals > 0, "the results to calibrate on used speculation; give --proposals");
  if (run.accept_length) setup.accept_length = run.accept_length;
  check_setup(setup);
  check_load(setup, run.load);
  return {.setup = std::move(setup), .load = run.load, .measured = run.measured};
}

Constants constants_of(const Question& question, const GpuCatalog& catalog, std::ostream& remarks) {
  if (question.calibration_tables.empty() && question.calibration_runs.empty()) return fitted_constants();
  std::vector<Point> points;
  for (const std::string& file : question.calibration_tables) {
    const CsvTable table = read_point_table(read_whole_file(file), file);
    for (const CsvRow& row : table.rows()) points.push_back(read_point(table, row, catalog));
  }
  for (const CalibrationRun& run : question.calibration_runs) {
    points.push_back(point_of(run, single_setup(question, catalog)));
  }
  Constants constants = calibrate(fitted_constants(), points);
  const std::vector<Observation> observations = observe(points, constants);
  require(!observations.empty(),
          "--calibrate found nothing to learn from; a row needs its engine, speculation, concurrency and a result");
  const Errors errors = median_errors(observations, constants);
  remarks << fmt::format(
      "Calibrated on {} of {} loads. The median error on them is {} for throughput, {} for TPOT and {} "
      "for TTFT.\n",
      observations.size(), points.size(), percent(errors.throughput), percent(errors.tpot), percent(errors.ttft));
  return constants;
}

int plan_one(const Question& question, const GpuCatalog& catalog, const Constants& constants, std::ostream& out,
             std::ostream& remarks) {
  const LoadCurve curve(single_setup(question, catalog), question.load, constants);
  std::vector<LoadResult> results;
  if (!question.users) {
    results = curve.sweep();
  } else if (curve.most_users() > 0) {
    check_load(curve.setup(), {question.load.input_tokens, question.load.output_tokens, *question.users});
    results = {curve.at(*question.users)};
  }
  if (!question.prints_csv || results.empty()) {
    (question.prints_csv ? remarks : out) << describe_deployment(curve, results, question.limits, constants);
    return results.empty() ? kNothingFits : 0;
  }
  out << csv_header();
  for (const LoadResult& result : results) out << csv_row(curve, result);
  return 0;
}

int plan_cheapest(const Question& question, const GpuCatalog& catalog, const Constants& constants, std::ostream& out,
                  std::ostream& remarks) {
  SearchSpace space = question.space;
  for (const std::string& name : question.gpu_names) space.gpus.push_back(catalog.find(name));
  if (space.gpus.empty()) space.gpus = catalog.all();
  const std::vector<Choice> choices =
      search(base_setup(question), space, question.load, question.limits, question.users, constants);
  if (!question.prints_csv || choices.empty()) {
    (question.prints_csv ? remarks : out) << describe_choices(choices, constants);
    return choices.empty() ? kNothingFits : 0;
  }
  out << csv_header();
  for (const Choice& choice : choices) out << csv_row(choice.curve, choice.result);
  return 0;
}

}  // namespace

int answer(const Question& question, std::ostream& out, std::ostream& remarks) {
  const GpuCatalog catalog = catalog_of(question);
  const Constants constants = constants_of(question, catalog, remarks);
  if (const std::string& file = question.points_file; !file.empty()) {
    out << predict_table(read_point_table(read_whole_file(file), file), catalog, constants);
    return 0;
  }
  if (!question.trace_file.empty()) {
    const Setup setup = single_setup(question, catalog);
    out << describe_trace_replay(setup, question.trace_file, constants.for_setup(setup));
    return 0;
  }
  return (question.gpus ? plan_one : plan_cheapest)(question, catalog, constants, out, remarks);
}

}  // namespace moat::plan
