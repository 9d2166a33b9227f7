#include "tuning.h"

#include <iostream>

#include "base/error.h"
#include "cluster/messages.h"
#include "commands.h"
#include "engine/model_cases.h"
#include "engine/tuner.h"
#include "engine/tuning_file.h"
#include "load.h"
#include "locate.h"
#include "text/saved_text.h"

namespace moat {
namespace {

namespace fs = std::filesystem;

std::string gpu_name(const CommandLine& line, const Device& device) {
  return device.info().name + (line.device.kernels == KernelChoice::kMma ? " with mma" : "");
}

// Empty for none.
fs::path tuning_file(const CommandLine& line, const Device& device) {
  return line.device.tuning_file ? *line.device.tuning_file : usual_tuning_file(gpu_name(line, device));
}

}  // namespace

KernelTable load_tuning(const CommandLine& line, const Device& device, MpiCluster* cluster) {
  std::string name;
  std::string text;
  std::string gpu = gpu_name(line, device);  // rank 0's, whose choices every rank follows
  if (cluster == nullptr || cluster->rank() == 0) {
    const fs::path file = tuning_file(line, device);
    std::error_code unreachable;
    if (fs::exists(file, unreachable) || (line.device.tuning_file && line.command != Command::kTune)) name = file;
    if (!name.empty()) text = read_whole_file(file);
    for (int32_t rank = 1; cluster != nullptr && rank < cluster->size(); ++rank) {
      cluster->send(rank, cluster::text_message(name));
      cluster->send(rank, cluster::text_message(text));
      cluster->send(rank, cluster::text_message(gpu));
    }
  } else {
    name = cluster::text_of(cluster->receive(0));
    text = cluster::text_of(cluster->receive(0));
    gpu = cluster::text_of(cluster->receive(0));
  }
  if (name.empty()) return {};
  KernelTable table = parse_tuning(text, name, gpu);
  log::info("Choosing kernels by the {} entries of {}", table.entries().size(), name);
  return table;
}

int tune(const CommandLine& line) {
  require(line.device.kernels != KernelChoice::kPortable, "--kernels portable has nothing to tune");
  const Deployment deployment = read_deployment(locate_configs(line));
  const auto table = std::make_shared<KernelTable>();
  Backend tested = make_backend(line, nullptr, table);
  require(tested.device->info().is_gpu, "moat tune chooses among a GPU's kernels, and no GPU is in use");
  const std::string gpu = gpu_name(line, *tested.device);
  const fs::path file = tuning_file(line, *tested.device);
  require(!file.empty(), "there is nowhere to write the table; give --tuning-file a path, or set HOME");
  write_tuning_file(file, *table, gpu);  // so that a bad place fails at once

  CommandLine portable_line = line;
  portable_line.device.kernels = KernelChoice::kPortable;
  Backend trusted = make_backend(portable_line, nullptr);
  std::cout << fmt::format("Tuning for {}. Nothing else should be using it.\n", gpu);
  const bool is_right = tune_kernels(tuning_cases(deployment), *table, tested, trusted, std::cout);
  write_tuning_file(file, *table, gpu);
  std::cout << fmt::format("Wrote {} entries to {}\n", table->entries().size(), file.string());
  if (!is_right) std::cout << "Some kernels are wrong, and were passed over. Please report this.\n";
  return is_right ? 0 : 1;
}

}  // namespace moat
