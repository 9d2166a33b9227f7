#include "load.h"

#include "backend/cpu/backend.h"
#include "backend/gpu/backend.h"
#include "base/error.h"
#include "engine/start.h"

namespace moat {
namespace {

// Nothing if there is no usable GPU, with the reason in `why_not`.
std::optional<Backend> try_gpu([[maybe_unused]] KernelChoice kernels, std::string& why_not) {
#ifdef MOAT_HAS_GPU
  if (auto reason = why_no_gpu()) {
    why_not = std::move(*reason);
    return std::nullopt;
  }
  return make_twinned_gpu_backend(kernels == KernelChoice::kBest  ? GpuKernels::kBest
                                  : kernels == KernelChoice::kMma ? GpuKernels::kMma
                                                                  : GpuKernels::kPortable);
#else
  why_not = "this build has no GPU back end; for a GPU, install the CUDA toolkit or ROCm and build again";
  return std::nullopt;
#endif
}

}  // namespace

Backend make_backend(const DeviceOptions& options) {
  require(options.device != DeviceChoice::kHip || kGpuBackend == "hip",
          "cannot use --device hip: this build has no HIP back end; build with -DMOAT_HIP=ON, as docs/amd.md says");
  require(options.device != DeviceChoice::kCuda || kGpuBackend == "cuda",
          "cannot use --device cuda: this build has no CUDA back end; install the CUDA toolkit and build again");
  if (options.device != DeviceChoice::kCpu) {
    std::string why_not;
    if (auto backend = try_gpu(options.kernels, why_not)) {
      if (options.threads != 0) log::warning("Ignoring --threads, which applies only to --device cpu");
      return std::move(*backend);
    }
    require(options.device == DeviceChoice::kAuto, "cannot use --device {}: {}", kGpuBackend, why_not);
    log::info("Using the CPU: {}", why_not);
  }
  require(options.kernels == KernelChoice::kBest, "--kernels chooses among GPU kernels; leave it out on the CPU");
  return make_cpu_backend(options.threads);
}

std::shared_ptr<StepTrace> start_trace(const CommandLine& line) {
  if (line.serve.trace_file.empty()) return nullptr;
#ifdef MOAT_HAS_CUDA
  if (line.device.device == DeviceChoice::kCuda) return std::make_shared<StepTrace>(line.serve.trace_file);
#endif
  throw InputError("--trace-file records a GPU's kernels, so it needs --device cuda");
}

ServedModel load_model(const CommandLine& line) {
  // First, so that a broken tokenizer fails before minutes of loading weights.
  TextModel text = load_text_model(line.engine.model_path);
  return {.names = line.serve.model_names,
          .generator = start_engine(line.engine, make_backend(line.device)),
          .text = std::move(text)};
}

}  // namespace moat
