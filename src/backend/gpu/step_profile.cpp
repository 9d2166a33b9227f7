#include "backend/gpu/step_profile.h"

#include <cxxabi.h>

#include <algorithm>
#include <cstdlib>
#include <memory>
#include <nlohmann/json.hpp>
#include <string_view>

#include "base/random.h"

namespace moat::gpu {
namespace {

using nlohmann::json;

constexpr size_t kMaxKinds = 256;
// A longer pause means that the server was idle, so what came before is not part of the step.
constexpr uint64_t kIdleNs = 5'000'000;
constexpr int kLanes = 4;  // a viewer needs overlapping kernels on separate tracks

std::string short_name(const char* symbol) {
  const auto release = [](char* text) { std::free(text); };
  const std::unique_ptr<char, decltype(release)> demangled(abi::__cxa_demangle(symbol, nullptr, nullptr, nullptr));
  std::string name = demangled ? demangled.get() : symbol;
  for (const std::string_view noise : {"void ", "(anonymous namespace)::", "moat::", "gpu::"}) {
    for (size_t at = name.find(noise); at != std::string::npos; at = name.find(noise)) name.erase(at, noise.size());
  }
  return name.substr(0, name.rfind('('));
}

double microseconds(uint64_t ns) { return 1e-3 * static_cast<double>(ns); }

json event(const std::string& name, int lane, uint64_t start_ns, uint64_t end_ns, json args) {
  return {{"name", name},
          {"ph", "X"},
          {"pid", 0},
          {"tid", lane},
          {"ts", microseconds(start_ns)},
          {"dur", microseconds(end_ns - start_ns)},
          {"args", std::move(args)}};
}

}  // namespace

void StepProfile::add(const KernelRun& run) {
  if (!current_.empty() && run.start_ns > current_.back().end_ns + kIdleNs) current_.clear();
  if (current_.empty()) current_signature_ = 0;
  current_.push_back(run);
  const std::string_view symbol = run.symbol;
  current_signature_ = random_bits(current_signature_ ^ std::hash<std::string_view>{}(symbol), run.blocks);
  if (symbol.find("finish_step") == std::string_view::npos) return;

  if (kinds_.size() == kMaxKinds && !kinds_.contains(current_signature_)) {
    kinds_.erase(std::ranges::min_element(kinds_, {}, [](const auto& entry) {
      return std::pair(entry.second.count > 1, entry.second.latest.back().end_ns);
    }));
  }
  Kind& kind = kinds_[current_signature_];
  ++kind.count;
  std::ranges::stable_sort(current_, {}, &KernelRun::end_ns);  // a second stream's come apart from the first's
  kind.latest.swap(current_);
  current_.clear();
}

std::string StepProfile::to_json() const {
  uint64_t origin_ns = UINT64_MAX;
  for (const auto& [signature, kind] : kinds_) origin_ns = std::min(origin_ns, kind.latest.front().start_ns);

  json events = json::array();
  std::map<const char*, std::string> names;
  for (const auto& [signature, kind] : kinds_) {
    json by_kernel = json::object();
    uint64_t reached_ns = kind.latest.front().start_ns;
    int launches = 0;
    for (const KernelRun& run : kind.latest) {
      std::string& name = names[run.symbol];
      if (name.empty()) name = short_name(run.symbol);
      const double charged_us = microseconds(std::max(run.end_ns, reached_ns) - reached_ns);
      reached_ns = std::max(reached_ns, run.end_ns);
      json& total = by_kernel.emplace(name, json{{"launches", 0}, {"us", 0.0}}).first.value();
      total = {{"launches", total["launches"].get<int>() + 1}, {"us", total["us"].get<double>() + charged_us}};
      events.push_back(event(name, 1 + launches++ % kLanes, run.start_ns - origin_ns, run.end_ns - origin_ns,
                             {{"blocks", run.blocks}, {"charged_us", charged_us}}));
    }
    events.push_back(event("step", 0, kind.latest.front().start_ns - origin_ns, reached_ns - origin_ns,
                           {{"steps_like_it", kind.count}, {"by_kernel", std::move(by_kernel)}}));
  }
  return json{{"version", 1}, {"traceEvents", std::move(events)}}.dump();
}

}  // namespace moat::gpu
