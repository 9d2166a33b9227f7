#include "plan/points.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "plan/models.h"
#include "plan/notes.h"
#include "text/names.h"

namespace moat::plan {
namespace {

constexpr int32_t kMaxTokens = 1 << 24;
constexpr int32_t kUsualMtpProposals = 3;
constexpr int32_t kRequestsWithoutRoom = 16;
constexpr std::string_view kPredicted[] = {"predicted_output_tok_s", "predicted_ttft_ms", "predicted_tpot_ms"};

class RowReader {
 public:
  RowReader(const CsvTable& table, const CsvRow& row) : table_(table), row_(row) {}

  std::string text(std::string_view column) const { return table_.text(row_, column); }

  std::optional<int32_t> count(std::string_view column, int32_t most) const {
    const std::optional<int> value = table_.whole_number(row_, column);
    require(!value || (*value >= 1 && *value <= most), "{} must be from 1 to {}", column, most);
    return value;
  }

  std::optional<double> positive(std::string_view column, double unit = 1) const {
    const std::optional<double> value = table_.number(row_, column);
    require(!value || *value > 0, "{} must be above 0", column);
    return value ? std::optional(*value * unit) : std::nullopt;
  }

 private:
  const CsvTable& table_;
  const CsvRow& row_;
};

// Of the engines that are not modelled, SGLang's habits are the nearest guess.
EngineKind engine_in(const std::string& text) {
  return mentions(text, "moat") ? EngineKind::kMoat : mentions(text, "vllm") ? EngineKind::kVllm : EngineKind::kSglang;
}

void read_speculation(const RowReader& row, Setup& setup) {
  const std::string key = name_key(row.text("speculation"));
  if (key.empty() || key == "none" || key == "off" || key == "no") return;
  setup.accept_length = row.positive("accept_length");
  const std::string words = CsvTable::column_key(row.text("speculation"));
  if (const auto stated = number_before(words.substr(words.rfind('_') + 1) + " end", " end")) {
    require(*stated <= kMaxProposals, "speculation may have at most {} proposals", kMaxProposals);
    setup.proposals = static_cast<int32_t>(*stated);
  } else {
    const double needed = std::min<double>(std::ceil(setup.accept_length.value_or(1)) - 1, kMaxProposals);
    setup.proposals =
        std::max(setup.model.draft ? setup.model.draft->block : kUsualMtpProposals, static_cast<int32_t>(needed));
  }
  // Another draft than the known one may have a longer block.
  if (setup.model.draft && setup.engine != EngineKind::kMoat) {
    setup.model.draft->block = std::max(setup.model.draft->block, setup.proposals);
  }
}

// SGLang's data parallelism splits its TP ranks, and vLLM's multiplies them. The count of GPUs tells which is meant.
void read_layout(const RowReader& row, Point& point) {
  Setup& setup = point.setup;
  EngineOptions& options = setup.options;
  options.pp_size = row.count("pp", kMaxGpus).value_or(1);
  options.dcp_size = row.count("dcp", kMaxGpus).value_or(1);
  const int32_t dp = row.count("dp", kMaxGpus).value_or(1);
  const std::optional<int32_t> stated_gpus = row.count("gpus", kMaxGpus);
  const std::optional<int32_t> stated_tp = row.count("tp", kMaxGpus);
  require(stated_gpus || stated_tp, "gpus or tp must be given");
  options.tp_size = stated_tp ? *stated_tp : std::max(*stated_gpus / options.pp_size, 1);
  const int32_t gpus = stated_gpus.value_or(setup.gpus());
  require(gpus % setup.gpus() == 0, "{} GPUs cannot be split into servers of TP{} x PP{}", gpus, setup.tp(),
          setup.pp());
  if (setup.model.experts.count > 0 && setup.engine != EngineKind::kMoat) {
    if (gpus % (int64_t{dp} * setup.gpus()) == 0) options.tp_size *= dp;
    setup.dp = dp;
  }
  point.replicas = gpus / setup.gpus();
  setup.has_expert_parallelism = row.count("ep", kMaxGpus).value_or(1) > 1;
}

Point read_row(const RowReader& row, const GpuCatalog& gpus) {
  Point point{.setup = {.model = find_model(row.text("model")),
                        .gpu = gpus.find(row.text("gpu")),
                        .engine = engine_in(row.text("engine"))},
              .measured = {row.positive("output_tok_s"), row.positive("ttft_ms", 1e-3), row.positive("tpot_ms", 1e-3)}};
  read_layout(row, point);
  read_speculation(row, point.setup);
  if (mentions(row.text("kv_dtype"), "fp8")) point.setup.options.cache_type = CacheType::kE4m3;

  const std::optional<int32_t> users = row.count("concurrency", kMaxUsers);
  point.is_at_peak = !users;
  point.load = {.input_tokens = row.count("input_tokens", kMaxTokens).value_or(Load{}.input_tokens),
                .output_tokens = row.count("output_tokens", kMaxTokens).value_or(Load{}.output_tokens),
                .users = ceil_div(users.value_or(1), point.replicas)};
  if (const auto requests = row.count("requests", INT32_MAX / 2))
    point.load.requests = ceil_div(*requests, point.replicas);
  point.replicas = std::min(point.replicas, users.value_or(point.replicas));
  const bool measures_decoding = point.measured.output_tokens_per_second || point.measured.tpot_seconds;
  point.is_described = users && !row.text("engine").empty() && !(measures_decoding && row.text("speculation").empty());
  apply_note(row.text("note"), point);
  check_setup(point.setup);
  check_load(point.setup, point.load);
  return point;
}

MemoryPlan memory_as_run(const Setup& setup, const Load& load) {
  MemoryPlan memory = plan_memory(setup, load);
  if (memory.requests(load) == 0) {
    // moat's figures are exact, so it must be a rehearsal, whose layers share their experts' memory.
    const int32_t requests =
        setup.engine == EngineKind::kMoat ? std::max(load.users, kRequestsWithoutRoom) : kRequestsWithoutRoom;
    memory.cache_tokens = int64_t{memory.fits() ? 1 : requests} * (load.tokens() + kPageTokens);
    memory.max_running = setup.options.max_running.value_or(kMaxUsers);
    memory.max_context = load.tokens();
  }
  if (setup.options.max_cache_tokens) {
    memory.cache_tokens = *setup.options.max_cache_tokens;
    memory.max_running = setup.options.max_running.value_or(kMaxUsers);
  }
  return memory;
}

std::string cell(std::optional<double> value, double unit) { return value ? fmt::format("{:.2f}", *value / unit) : ""; }

}  // namespace

CsvTable read_point_table(std::string_view bytes, const std::string& file_name) {
  constexpr std::string_view kColumns[] = {"model", "gpu", "gpus", "tp", "engine", "concurrency"};
  return {bytes, file_name, kColumns};
}

Point read_point(const CsvTable& table, const CsvRow& row, const GpuCatalog& gpus) {
  try {
    return read_row({table, row}, gpus);
  } catch (const InputError& error) {
    if (std::string_view(error.what()).starts_with(table.place(row))) throw;
    throw InputError("{}: {}", table.place(row), error.what());
  }
}

Timings simulate(const Point& point, const Constants& constants) {
  const MemoryPlan memory = memory_as_run(point.setup, point.load);
  Load load = point.load;
  if (point.is_at_peak) load.users = std::min(memory.requests(load), kMaxUsers);
  Timings timings = simulate(point.setup, memory, load, constants.for_setup(point.setup));
  if (point.is_per_user) timings.per_token = timings.between_tokens;
  return timings;
}

Figures figures_of(const Timings& timings, const Factors& factors, int32_t replicas) {
  const auto seconds = [&](const Work& work) {
    return work.seconds(factors) > 0 ? std::optional(work.seconds(factors)) : std::nullopt;
  };
  const std::optional<double> per_token = seconds(timings.per_token);
  return {per_token ? std::optional(replicas / *per_token) : std::nullopt, seconds(timings.first_token),
          seconds(timings.between_tokens)};
}

Figures predict(const Point& point, const Constants& constants) {
  return figures_of(simulate(point, constants), constants.for_setup(point.setup), point.replicas);
}

std::string predict_table(const CsvTable& table, const GpuCatalog& gpus, const Constants& constants) {
  // Earlier predictions give way, so that the output can be read again.
  const auto with = [&](const std::vector<std::string>& cells, const std::vector<std::string>& added) {
    std::vector<std::string> line;
    for (size_t i = 0; i < cells.size(); ++i) {
      if (std::ranges::count(kPredicted, CsvTable::column_key(table.header()[i])) == 0) line.push_back(cells[i]);
    }
    line.insert(line.end(), added.begin(), added.end());
    return csv_line(line);
  };
  std::string csv = with(table.header(), {std::begin(kPredicted), std::end(kPredicted)});
  for (const CsvRow& row : table.rows()) {
    const Figures figures = predict(read_point(table, row, gpus), constants);
    csv += with(row.cells, {cell(figures.output_tokens_per_second, 1), cell(figures.ttft_seconds, 1e-3),
                            cell(figures.tpot_seconds, 1e-3)});
  }
  return csv;
}

}  // namespace moat::plan
