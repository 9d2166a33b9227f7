#include "ops/probe/timing.h"

#include <algorithm>
#include <cmath>

#include "ops/probe/trial.h"

namespace moat::probe {
namespace {

constexpr double kGraphSeconds = 2e-3;
constexpr double kMaxCalls = 512;
constexpr int kReplays = 7;
constexpr double kRotatedBytes = 256 * kMiB;
constexpr double kMaxCopies = 32;

double seconds_of(Device& device, const std::function<void()>& work) {
  const auto start = device.make_event();
  const auto end = device.make_event();
  start->record();
  work();
  end->record();
  end->wait();
  return end->seconds_since(*start);
}

}  // namespace

double seconds_per_call(Device& device, int copies, const std::function<void(int copy)>& issue) {
  issue(0);  // loads the kernels
  const double estimate = seconds_of(device, [&] { issue(0); });
  const int calls = round_up(static_cast<int>(std::clamp(kGraphSeconds / estimate, 1.0, kMaxCalls)), copies);
  const auto issue_all = [&] {
    for (int call = 0; call < calls; ++call) issue(call % copies);
  };
  const auto graph = device.capture(issue_all);

  // The first replay warms up, and keeps the device busy while the timed ones are queued.
  std::vector<std::unique_ptr<Event>> ends;
  for (int i = 0; i <= kReplays; ++i) {
    graph ? graph->replay() : issue_all();
    ends.emplace_back(device.make_event())->record();
  }
  device.synchronize();
  std::vector<double> seconds(kReplays);
  for (int i = 0; i < kReplays; ++i) seconds[i] = ends[i + 1]->seconds_since(*ends[i]) / calls;
  std::ranges::sort(seconds);
  return seconds[kReplays / 2];
}

int copies_to_miss_the_cache(const Case& subject) {
  return static_cast<int>(std::min(std::ceil(kRotatedBytes / std::max(subject.bytes, 1.0)), kMaxCopies));
}

double seconds_per_run(const Case& subject, Backend& backend) {
  const int copies = copies_to_miss_the_cache(subject);
  Trial trial(subject, backend, copies);
  return seconds_per_call(*backend.device, copies, [&](int copy) { trial.run(copy); });
}

}  // namespace moat::probe
