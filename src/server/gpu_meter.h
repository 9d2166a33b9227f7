#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string_view>

namespace moat {

// Sums over some GPUs. A figure is absent unless every one of them gives it.
struct GpuReading {
  std::optional<double> memory_used_bytes;
  std::optional<double> energy_joules;  // since the driver was loaded
};

using GpuMeter = std::function<GpuReading()>;

// Reads the first `count` visible GPUs through their vendor's management library, which is loaded now. Empty if
// `device_name` is no GPU's, or the library or a GPU cannot be found.
GpuMeter open_gpu_meter(std::string_view device_name, int32_t count);

}  // namespace moat
