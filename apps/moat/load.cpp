#include "load.h"

#include <cmath>

#include "backend/cpu/backend.h"
#include "backend/gpu/backend.h"
#include "backend/gpu/collectives/transport.h"
#include "base/error.h"
#include "engine/start.h"
#include "locate.h"
#include "ops/reference/host_limits.h"
#include "tuning.h"

namespace moat {
namespace {

// Nothing if there is no usable GPU, with the reason in `why_not`.
std::optional<Backend> try_gpu([[maybe_unused]] const CommandLine& line, [[maybe_unused]] MpiCluster* cluster,
                               [[maybe_unused]] const std::shared_ptr<KernelTable>& table, std::string& why_not) {
#ifdef MOAT_HAS_GPU
  // A launcher may show a rank every GPU of its host, or only its own.
  const int32_t index = cluster == nullptr ? 0 : cluster->local_shard().rank % std::max(count_gpus(), 1);
  if (auto reason = why_no_gpu(index)) {
    why_not = std::move(*reason);
    return std::nullopt;
  }
  if (cluster != nullptr) {
    cluster->use_device(unique_gpu_id(index), make_gpu_transport(line.ranks.uses_peer_memory));
    require(cluster->ranks_on_device() == 1 || line.ranks.shares_gpus,
            "this host has more ranks ({}) than visible GPUs ({}); use fewer ranks or more nodes, --rehearse to time "
            "one rank, or --share-gpus for a slow test",
            cluster->local_shard().count, count_gpus());
  }
  const KernelChoice kernels = line.device.kernels;
  return make_twinned_gpu_backend(kernels == KernelChoice::kBest  ? GpuKernels::kBest
                                  : kernels == KernelChoice::kMma ? GpuKernels::kMma
                                                                  : GpuKernels::kPortable,
                                  index, table);
#else
  why_not = "this build has no GPU back end; for a GPU, install the CUDA toolkit or ROCm and build again";
  return std::nullopt;
#endif
}

Backend with_host(Backend backend, int32_t threads) {
  backend.make_host = [threads](double share) {
    return make_cpu_backend(std::max(static_cast<int32_t>(std::lround(share * threads)), 1));
  };
  return backend;
}

}  // namespace

Backend make_backend(const CommandLine& line, MpiCluster* cluster, const std::shared_ptr<KernelTable>& table) {
  const DeviceOptions& options = line.device;
  require(options.device != DeviceChoice::kHip || kGpuBackend == "hip",
          "cannot use --device hip: this build has no HIP back end; build with -DMOAT_HIP=ON, as docs/amd.md says");
  require(options.device != DeviceChoice::kCuda || kGpuBackend == "cuda",
          "cannot use --device cuda: this build has no CUDA back end; install the CUDA toolkit and build again");
  const int32_t ranks = cluster == nullptr ? 1 : cluster->ranks_on_host();
  const int32_t threads = options.threads > 0 ? options.threads : std::max(host_processors() / ranks, 1);
  if (options.device != DeviceChoice::kCpu) {
    std::string why_not;
    if (auto backend = try_gpu(line, cluster, table, why_not)) {
      if (options.kernels != KernelChoice::kPortable) *table = load_tuning(line, *backend->device, cluster);
      return with_host(std::move(*backend), threads);
    }
    require(options.device == DeviceChoice::kAuto, "cannot use --device {}: {}", kGpuBackend, why_not);
    log::info("Using the CPU: {}", why_not);
  }
  require(options.kernels == KernelChoice::kBest, "--kernels chooses among GPU kernels; leave it out on the CPU");
  if (options.tuning_file) log::warning("Ignoring --tuning-file, which applies only to a GPU");
  if (cluster != nullptr) cluster->use_device({}, nullptr);
  return with_host(make_cpu_backend(threads), threads);
}

void prepare_backend([[maybe_unused]] const CommandLine& line, [[maybe_unused]] int32_t rank) {
#ifdef MOAT_HAS_GPU
  if (line.ranks.shares_gpus) allow_shared_gpus(rank);
#endif
}

std::shared_ptr<StepTrace> start_trace(const CommandLine& line) {
  if (line.serve.trace_file.empty()) return nullptr;
#ifdef MOAT_HAS_CUDA
  if (line.device.device == DeviceChoice::kCuda) return std::make_shared<StepTrace>(line.serve.trace_file);
#endif
  throw InputError("--trace-file records a GPU's kernels, so it needs --device cuda");
}

ServedModel load_model(const CommandLine& line, MpiCluster* cluster) {
  // In this order, so that a missing GPU or a broken tokenizer fails before a long wait for weights.
  Backend backend = make_backend(line, cluster);
  const EngineOptions engine = locate_models(line, cluster);
  TextModel text = load_text_model(engine.model_path);
  return {.names = line.serve.model_names,
          .generator = start_engine(engine, std::move(backend), cluster),
          .text = std::move(text)};
}

}  // namespace moat
