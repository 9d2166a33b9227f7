#include "plan/report.h"

#include <fmt/core.h>

#include "base/units.h"

namespace moat::plan {
namespace {

std::string describe_memory(const LoadCurve& curve) {
  const MemoryUse& use = curve.memory().use;
  const auto total = static_cast<int64_t>(curve.setup().gpu.memory_bytes);
  std::string text = fmt::format("Each GPU has {}:\n", format_bytes(total));
  const std::pair<const char*, int64_t> parts[] = {
      {"weights", use.weights},
      {"experts", use.expert_tiers},
      {"draft", use.draft_weights},
      {"cache", use.pages},
      {"state", use.states},
      {"workspace", use.workspace},
      {total >= use.total() ? "free" : "short by", std::abs(total - use.total())}};
  for (const auto& [name, bytes] : parts) {
    if (bytes > 0) text += fmt::format("  {:<10}{:>11}\n", name, format_bytes(bytes));
  }
  return text + fmt::format("One full context of {} tokens takes {} on each.\n", curve.setup().model.max_context,
                            format_bytes(full_context_bytes(curve.setup())));
}

std::string describe_tiers(const Setup& setup) {
  if (!setup.tiers) return "";
  const auto& [experts, slots] = *setup.tiers;
  const auto amount = [bytes = experts.shape.bytes()](int32_t count) { return format_bytes(count * bytes); };
  const HostSpec& host = setup.host;
  return fmt::format(
      "Of a rank's {} of experts, its GPU holds {} ({:.1f}%) and RAM {}, and {} is read from disk.\n"
      "Their speed is an estimate, for even routing and a host that sustains {:g} GB/s from RAM, {:g} TFLOP/s, {:g} "
      "GB/s "
      "to each GPU and {:g} GB/s from disk.\n",
      amount(experts.total()), amount(slots.gpu), 100 * setup.tiers->gpu_share(), amount(slots.ram),
      amount(slots.only_on_disk(experts)), host.bytes_per_second / 1e9, host.flops_per_second / 1e12,
      host.pcie_bytes_per_second / 1e9, host.disk_bytes_per_second / 1e9);
}

std::string describe_fit(const LoadCurve& curve) {
  const MemoryPlan& memory = curve.memory();
  const Load& load = curve.load();
  if (!memory.fits()) {
    const Setup& setup = curve.setup();
    const bool may_tier = setup.engine == EngineKind::kMoat && !setup.host.memory_bytes;
    return fmt::format("It does not fit: {}.\n{}", memory.why_not,
                       may_tier ? "Give --host-memory to plan it with experts in RAM and on disk.\n" : "");
  }
  const std::string room =
      fmt::format("The cache holds {} tokens, the longest context is {}, and at most {} requests run",
                  memory.cache_tokens, memory.max_context, memory.max_running);
  if (memory.requests(load) == 0) {
    return fmt::format("The model fits, but a request of {} tokens does not. {}.\n", load.tokens(), room);
  }
  return fmt::format("It fits. {}.\nAt {} tokens in and {} out, that is {} users at once.\n", room, load.input_tokens,
                     load.output_tokens, memory.requests(load));
}

std::string speed_heading() {
  return fmt::format("{:>7}{:>10}{:>10}{:>12}{:>10}{:>9}", "users", "TTFT ms", "TPOT ms", "tok/s/user", "tok/s",
                     "$/M out");
}

std::string speed_cells(const LoadCurve& curve, const LoadResult& result) {
  const std::optional<double> cost = curve.dollars_per_million_tokens(result);
  return fmt::format("{:>7}{:>10.0f}{:>10.1f}{:>12}{:>10.0f}{:>9}", result.users, 1e3 * result.ttft_seconds,
                     1e3 * result.tpot_seconds,
                     result.tpot_seconds > 0 ? fmt::format("{:.1f}", 1 / result.tpot_seconds) : "",
                     result.output_tokens_per_second, cost ? fmt::format("{:.2f}", *cost) : "");
}

std::string_view standing(const Setup& setup, const Constants& constants) {
  return constants.is_calibrated(setup) ? "calibrated" : is_backed_by_measurements(setup) ? "validated" : "unvalidated";
}

std::string describe_errors() {
  const Errors errors = held_out_errors();
  return fmt::format(
      "On deployments left out of the fit, the median error is {:.0f}% for throughput, {:.0f}% for TPOT "
      "and {:.0f}% for TTFT.\n",
      100 * errors.throughput, 100 * errors.tpot, 100 * errors.ttft);
}

constexpr std::string_view kUnvalidated =
    "Unvalidated means that no measurement has this engine, kind of model and family of GPU, so errors may be larger; "
    "see --calibrate.\n";

constexpr std::string_view kCalibrated =
    "Expect errors of about 10% within the range of the loads calibrated on, and more outside it.\n";

std::string describe_acceptance(const Setup& setup) {
  if (setup.proposals == 0) return "";
  return fmt::format("Speculation is taken to yield {:.2f} tokens a step, which depends on the workload.\n",
                     setup.tokens_per_step());
}

}  // namespace

std::string describe_deployment(const LoadCurve& curve, std::span<const LoadResult> results, const Limits& limits,
                                const Constants& constants) {
  const Setup& setup = curve.setup();
  std::string text = fmt::format("{} on {} x {} with {}: {}, {} cache\n\n{}{}", setup.model.name, setup.gpus(),
                                 setup.gpu.name, engine_name(setup.engine), setup.layout(),
                                 setup.options.cache_type == CacheType::kE4m3 ? "fp8" : "bf16",
                                 describe_memory(curve) + describe_tiers(setup), describe_fit(curve));
  if (results.empty()) return text;

  const std::optional<double> price = setup.gpu.dollars_per_hour;
  text += fmt::format("\nPredicted ({}), {}:\n{}\n", standing(setup, constants),
                      price ? fmt::format("at ${:.2f} a GPU-hour", *price) : "with no price; give one with --price",
                      speed_heading());
  for (const LoadResult& result : results) text += speed_cells(curve, result) + "\n";
  if (limits.ttft_seconds || limits.tpot_seconds) {
    const std::optional<LoadResult> best = curve.highest_within(limits);
    text += best ? "The highest load within the limits:\n" + speed_cells(curve, *best) + "\n"
                 : "Even one user misses the limits.\n";
  }
  text += "\n" + describe_acceptance(setup);
  if (constants.is_calibrated(setup)) return text + std::string(kCalibrated);
  return text + describe_errors() + std::string(is_backed_by_measurements(setup) ? "" : kUnvalidated);
}

std::string describe_choices(std::span<const Choice> choices, const Constants& constants) {
  if (choices.empty()) return "No deployment meets the limits. Loosen them, or allow more kinds of GPU.\n";
  const LoadCurve& best = choices.front().curve;
  std::string text = fmt::format("{} with {}, {} tokens in and {} out. Predicted for each server, cheapest first:\n\n",
                                 best.setup().model.name, engine_name(best.setup().engine), best.load().input_tokens,
                                 best.load().output_tokens);
  text += fmt::format("{:<14}{:<24}{:>7}{:>9}{}\n", "GPUs", "layout", "servers", "$/hour", speed_heading());
  std::string acceptance;
  for (const Choice& choice : choices) {
    const Setup& setup = choice.curve.setup();
    text += fmt::format("{:<14}{:<24}{:>7}{:>9.2f}{}  {}\n", fmt::format("{} x {}", setup.gpus(), setup.gpu.name),
                        setup.layout(), choice.servers, choice.dollars_per_hour,
                        speed_cells(choice.curve, choice.result), standing(setup, constants));
    if (acceptance.empty()) acceptance = describe_acceptance(setup);
  }
  return text + "\n" + acceptance + describe_errors() + std::string(kUnvalidated);
}

std::string csv_header() {
  return csv_line(std::vector<std::string>{"model", "gpu", "gpus", "tp", "dp", "pp", "dcp", "engine", "kv_dtype",
                                           "speculation", "accept_length", "input_tokens", "output_tokens",
                                           "concurrency", "price_per_gpu_hour", "predicted_output_tok_s",
                                           "predicted_ttft_ms", "predicted_tpot_ms"});
}

std::string csv_row(const LoadCurve& curve, const LoadResult& result) {
  using std::to_string;
  const Setup& setup = curve.setup();
  const auto decimal = [](double value) { return fmt::format("{:.2f}", value); };
  return csv_line(std::vector<std::string>{
      setup.model.name, setup.gpu.name, to_string(setup.gpus()), to_string(setup.tp()), to_string(setup.dp),
      to_string(setup.pp()), to_string(setup.options.dcp_size), std::string(engine_name(setup.engine)),
      setup.options.cache_type == CacheType::kE4m3 ? "fp8" : "bf16", setup.speculation(),
      setup.accept_length ? decimal(*setup.accept_length) : "", to_string(curve.load().input_tokens),
      to_string(curve.load().output_tokens), to_string(result.users),
      setup.gpu.dollars_per_hour ? decimal(*setup.gpu.dollars_per_hour) : "", decimal(result.output_tokens_per_second),
      decimal(1e3 * result.ttft_seconds), decimal(1e3 * result.tpot_seconds)});
}

}  // namespace moat::plan
