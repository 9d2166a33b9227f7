#include "server/gpu_meter.h"

#include <dlfcn.h>

#include <charconv>
#include <cstdlib>
#include <sstream>
#include <string>
#include <vector>

namespace moat {
namespace {

// Stays loaded until the process ends. Both vendors' functions return 0 for success.
class Library {
 public:
  explicit Library(std::initializer_list<const char*> names) {
    for (const char* name : names) handle_ = handle_ != nullptr ? handle_ : dlopen(name, RTLD_NOW);
  }

  template <typename... Args>
  bool call(const char* name, Args... args) const {
    void* function = handle_ != nullptr ? dlsym(handle_, name) : nullptr;
    return function != nullptr && reinterpret_cast<int (*)(Args...)>(function)(args...) == 0;
  }

 private:
  void* handle_ = nullptr;
};

// The management libraries see every GPU, whatever these variables say.
std::vector<std::string> visible_gpus(std::initializer_list<const char*> variables, int32_t count) {
  std::vector<std::string> gpus;
  for (const char* variable : variables) {
    const char* value = std::getenv(variable);
    if (value == nullptr) continue;
    std::istringstream list(value);
    for (std::string gpu; std::ssize(gpus) < count && std::getline(list, gpu, ',');) gpus.push_back(gpu);
    return gpus;
  }
  for (int32_t index = 0; index < count; ++index) gpus.push_back(std::to_string(index));
  return gpus;
}

std::optional<uint32_t> as_index(std::string_view text) {
  uint32_t index = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), index);
  return error == std::errc{} && end == text.data() + text.size() ? std::optional(index) : std::nullopt;
}

void add(std::optional<double>& sum, bool was_read, double value) {
  sum = sum && was_read ? std::optional(*sum + value) : std::nullopt;
}

GpuMeter open_nvidia(int32_t count) {
  const Library nvml({"libnvidia-ml.so.1"});
  if (!nvml.call("nvmlInit_v2")) return {};
  std::vector<void*> devices;
  for (const std::string& gpu : visible_gpus({"CUDA_VISIBLE_DEVICES"}, count)) {
    void** device = &devices.emplace_back();
    const std::optional<uint32_t> index = as_index(gpu);
    const bool found = index ? nvml.call("nvmlDeviceGetHandleByIndex_v2", *index, device)
                             : nvml.call("nvmlDeviceGetHandleByUUID", gpu.c_str(), device);
    if (!found) return {};
  }
  return [nvml, devices] {
    GpuReading sum{0.0, 0.0};
    for (void* device : devices) {
      struct {
        uint64_t total, free, used;
      } memory{};
      uint64_t millijoules = 0;
      const bool has_memory = nvml.call("nvmlDeviceGetMemoryInfo", device, static_cast<void*>(&memory));
      const bool has_energy = nvml.call("nvmlDeviceGetTotalEnergyConsumption", device, &millijoules);
      add(sum.memory_used_bytes, has_memory, static_cast<double>(memory.used));
      add(sum.energy_joules, has_energy, 1e-3 * static_cast<double>(millijoules));
    }
    return sum;
  };
}

GpuMeter open_amd(int32_t count) {
  const Library smi({"librocm_smi64.so.1", "librocm_smi64.so", "/opt/rocm/lib/librocm_smi64.so"});
  if (!smi.call("rsmi_init", uint64_t{0})) return {};
  std::vector<uint32_t> devices;
  for (const std::string& gpu :
       visible_gpus({"ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES"}, count)) {
    const std::optional<uint32_t> index = as_index(gpu);
    if (!index) return {};
    devices.push_back(*index);
  }
  return [smi, devices] {
    constexpr int kVram = 0;
    GpuReading sum{0.0, 0.0};
    for (const uint32_t device : devices) {
      uint64_t used = 0;
      uint64_t ticks = 0;
      float microjoules_a_tick = 0;
      uint64_t time = 0;
      const bool has_memory = smi.call("rsmi_dev_memory_usage_get", device, kVram, &used);
      const bool has_energy = smi.call("rsmi_dev_energy_count_get", device, &ticks, &microjoules_a_tick, &time);
      add(sum.memory_used_bytes, has_memory, static_cast<double>(used));
      add(sum.energy_joules, has_energy, 1e-6 * microjoules_a_tick * static_cast<double>(ticks));
    }
    return sum;
  };
}

}  // namespace

GpuMeter open_gpu_meter(std::string_view device_name, int32_t count) {
  const auto names = [&](std::string_view word) { return device_name.find(word) != std::string_view::npos; };
  if (names("NVIDIA")) return open_nvidia(count);
  return names("Instinct") ? open_amd(count) : GpuMeter{};
}

}  // namespace moat
