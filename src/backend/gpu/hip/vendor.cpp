#include "backend/gpu/runtime/vendor.h"

#include "backend/gpu/gfx950/gfx950_ops.h"
#include "backend/gpu/runtime/check.h"
#include "backend/gpu/runtime/gpu_device.h"

namespace moat::gpu {
namespace {

constexpr std::string_view kArchitecture = "gfx950";
constexpr int kFirstHipForGfx950 = 7;

// The MI350X and MI355X data sheets' rates, and the share of each that good kernels are assumed to reach.
constexpr double kBytesPerSecond = 8e12;
constexpr double kFlopsPerCycle = 4096;  // of one compute unit's bf16 matrix cores
constexpr double kMemoryEfficiency = 0.8;
constexpr double kMatrixEfficiency = 0.6;

hipDeviceProp_t properties_of(int32_t index) {
  hipDeviceProp_t properties{};
  check_cuda(hipGetDeviceProperties(&properties, index), "describe the GPU");
  return properties;
}

// Features may follow it, as in "gfx950:sramecc+:xnack-".
std::string architecture_of(const hipDeviceProp_t& properties) {
  const std::string name = properties.gcnArchName;
  return name.substr(0, name.find(':'));
}

}  // namespace

std::optional<std::string> why_not_visible(int32_t index) {
  if (HIP_VERSION_MAJOR < kFirstHipForGfx950) {
    return fmt::format("this build has HIP {}.{}, which cannot drive {}: install ROCm {} or later and build again",
                       HIP_VERSION_MAJOR, HIP_VERSION_MINOR, kArchitecture, kFirstHipForGfx950);
  }
  int count = 0;
  if (const hipError_t status = hipGetDeviceCount(&count); status != hipSuccess) {
    return fmt::format("{}: check amd-smi, HIP_VISIBLE_DEVICES, and that this user may open /dev/kfd and /dev/dri",
                       hipGetErrorString(status));
  }
  if (index < 0 || index >= count) {
    return fmt::format("there is no GPU {} among the {} visible: check HIP_VISIBLE_DEVICES", index, count);
  }
  return std::nullopt;
}

// Nothing is launched to find out, since HIP may abort when it has no code for a GPU.
std::optional<std::string> why_kernels_cannot_run(const Gpu& gpu) {
  const std::string architecture = architecture_of(properties_of(gpu.index));
  if (architecture == kArchitecture) return std::nullopt;
  return fmt::format("GPU {} is {}, and moat needs {} (MI350X or MI355X)", gpu.index, architecture, kArchitecture);
}

Gpu describe_gpu(int32_t index, void* stream) {
  const hipDeviceProp_t properties = properties_of(index);
  return {.index = index,
          .stream = stream,
          .sm_count = properties.multiProcessorCount,
          .max_shared_bytes = static_cast<int32_t>(properties.sharedMemPerBlock)};
}

// With the place on the bus, in case a driver gives every GPU the same one.
std::string uuid_of(int32_t index) {
  hipUUID uuid{};
  check_cuda(hipDeviceGetUuid(&uuid, index), "describe the GPU");
  const hipDeviceProp_t properties = properties_of(index);
  return std::string(std::begin(uuid.bytes), std::end(uuid.bytes)) +
         fmt::format("{}:{}:{}", properties.pciDomainID, properties.pciBusID, properties.pciDeviceID);
}

// Ordinary memory is coherent with a peer only between kernels. RCCL's own buffers are of this kind.
Buffer allocate_for_peers(int64_t bytes, Device& device) {
  select_gpu(dynamic_cast<GpuDevice&>(device).gpu().index);
  void* data = nullptr;
  check_cuda(hipExtMallocWithFlags(&data, bytes, hipDeviceMallocUncached), "allocate memory for its peers");
  return {static_cast<std::byte*>(data), bytes,
          [](std::byte* memory, int64_t /*bytes*/) { static_cast<void>(hipFree(memory)); }};
}

void describe_model(const Gpu& gpu, DeviceInfo& info) {
  const hipDeviceProp_t properties = properties_of(gpu.index);
  info.name = properties.name[0] != 0 ? std::string(properties.name) : "AMD " + architecture_of(properties);
  info.bytes_per_second = kMemoryEfficiency * kBytesPerSecond;
  info.flops_per_second = kMatrixEfficiency * 1e3 * properties.clockRate * gpu.sm_count * kFlopsPerCycle;
}

std::unique_ptr<Ops> make_fast_ops(const Gpu& gpu, GpuKernels kernels, std::shared_ptr<const KernelTable> table) {
  require(kernels == GpuKernels::kBest, "--kernels mma is for NVIDIA's GPUs; use best or portable");
  return std::make_unique<Gfx950Ops>(gpu, std::move(table));
}

}  // namespace moat::gpu
