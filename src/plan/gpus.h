#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/types.h"

namespace moat::plan {

struct GpuSpec {
  std::string name;
  std::string family;  // GPUs of a family share their kernels, and so their fitted constants
  double memory_bytes = 0;
  double bytes_per_second = 0;
  double bf16_flops = 0;
  double fp8_flops = 0;
  double fp4_flops = 0;                  // 0 if it has none
  double scale_up_bytes_per_second = 0;  // one way
  int32_t scale_up_gpus = 8;             // that reach each other at that rate
  double nic_bits_per_second = 0;        // of each GPU
  std::optional<double> dollars_per_hour;
};

class GpuCatalog {
 public:
  GpuCatalog();

  // A row adds a GPU, or replaces the figures that it gives of a known one. So a list of prices is such a file.
  void extend(std::string_view csv, const std::string& file_name);
  void set_price(std::string_view name, double dollars_per_hour);

  // Takes "NVIDIA H200 SXM" for H200.
  const GpuSpec& find(std::string_view name) const;
  const std::vector<GpuSpec>& all() const { return gpus_; }

 private:
  std::optional<size_t> index_of(std::string_view name) const;

  std::vector<GpuSpec> gpus_;
};

}  // namespace moat::plan
