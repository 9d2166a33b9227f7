// print_proposals MODEL DRAFT TOKEN...: prefills the tokens, runs one greedy round, and prints the anchor, the draft's
// proposals and their chances of survival as JSON, for comparison with the float64 reference.
#include <fmt/ranges.h>

#include "backend/cpu/backend.h"
#include "engine/device_executor.h"

int main(int count, char** words) {
  using namespace moat;
  const EngineOptions options{.model_path = words[1], .speculation = {SpeculativeAlgorithm::kDspark, words[2]}};
  const Deployment deployment = read_deployment(options);
  const int32_t length = count - 3;
  const int32_t rows = 1 + deployment.max_proposals;
  const int32_t pages = ceil_div(length + rows, kPageTokens);
  const Capacity capacity{length + rows, 1, length, deployment.max_proposals, pages, 1};
  auto rank = std::make_unique<Rank>(deployment, capacity, options, make_cpu_backend(1));
  const std::span verified(rank->layout().step.target.tokens, rows);
  DeviceExecutor executor(std::move(rank), 1, false);

  StepPlan prefill{.sequences = {{SequenceKind::kPrefill, {.slot = 0, .rows = length, .state = 0}}},
                   .setups = {{.sampler = {.temperature = 0}}}};
  for (const char* word : std::span(words + 3, length)) prefill.tokens.push_back(std::stoi(word));
  for (int32_t page = 0; page < pages; ++page) prefill.pages.push_back({0, page, pages - 1 - page});
  executor.submit(prefill);
  executor.poll(true);

  executor.submit({{{SequenceKind::kVerify, {.slot = 0, .rows = rows, .state = 0}}}, rows, true});
  const StepResult result = executor.poll(true).value();
  fmt::print(R"({{"tokens": {}, "survival": {}}})", verified, result.survival);
}
