#include "plan/gpus.h"

#include <algorithm>

#include "base/error.h"
#include "text/csv.h"
#include "text/names.h"
#include "text/utf8.h"

namespace moat::plan {
namespace {

// Memory is as the driver reports it. Rates are the makers' dense peaks, as InferenceX and aiconfigurator list them.
// Prices are InferenceX's higher tier.
constexpr std::string_view kKnownGpus =
    R"(gpu,family,memory_gib,tb_per_s,bf16_tflops,fp8_tflops,fp4_tflops,scale_up_gb_per_s,scale_up_gpus,nic_gbps,price_per_gpu_hour
H100,hopper,79.6,3.35,989,1979,,450,8,400,2.00
H200,hopper,140,4.8,989,1979,,450,8,400,2.90
B200,blackwell,179,8.0,2250,4500,9000,900,8,400,3.70
B300,blackwell,268.6,8.0,2250,4500,13500,900,8,800,4.25
GB200,blackwell,185,8.0,2500,5000,10000,900,72,400,
GB300,blackwell,277.5,8.0,2500,5000,15000,900,72,800,5.00
MI300X,cdna,192,5.3,1307,2615,,448,8,400,1.30
MI325X,cdna,256,6.0,1307,2615,,448,8,400,1.60
MI350X,cdna,287.98,8.0,2300,4600,9200,538,8,400,
MI355X,cdna,287.98,8.0,2516,5033,10066,538,8,400,2.90
)";

struct Figure {
  std::string_view column;
  double GpuSpec::* member;
  double unit;
  bool is_needed = true;
};
constexpr Figure kFigures[] = {
    {"memory_gib", &GpuSpec::memory_bytes, kGiB},     {"tb_per_s", &GpuSpec::bytes_per_second, 1e12},
    {"bf16_tflops", &GpuSpec::bf16_flops, 1e12},      {"fp8_tflops", &GpuSpec::fp8_flops, 1e12, false},
    {"fp4_tflops", &GpuSpec::fp4_flops, 1e12, false}, {"scale_up_gb_per_s", &GpuSpec::scale_up_bytes_per_second, 1e9},
    {"nic_gbps", &GpuSpec::nic_bits_per_second, 1e9}};

std::optional<double> figure(const CsvTable& table, const CsvRow& row, std::string_view column) {
  constexpr double kLeast = 1e-3;
  constexpr double kMost = 1e6;
  const std::optional<double> value = table.number(row, column);
  require(!value || (*value >= kLeast && *value <= kMost), "{}: {} must be from {} to {}", table.place(row), column,
          kLeast, kMost);
  return value;
}

}  // namespace

GpuCatalog::GpuCatalog() { extend(kKnownGpus, "the built-in GPUs"); }

void GpuCatalog::extend(std::string_view csv, const std::string& file_name) {
  std::vector<std::string_view> columns = {"gpu", "family", "scale_up_gpus", "price_per_gpu_hour"};
  for (const Figure& known : kFigures) columns.push_back(known.column);
  const CsvTable table(csv, file_name, columns);
  for (const CsvRow& row : table.rows()) {
    const std::string name = table.text(row, "gpu");
    require(!name_key(name).empty(), "{}: the gpu column must name a GPU", table.place(row));
    const std::optional<size_t> index = index_of(name);
    GpuSpec gpu = index ? gpus_[*index] : GpuSpec{.name = name};
    for (const auto& [column, member, unit, is_needed] : kFigures) {
      if (const auto value = figure(table, row, column)) gpu.*member = *value * unit;
      require(gpu.*member > 0 || !is_needed, "{}: {} is a new GPU, so it needs a figure for {}", table.place(row),
              quoted_excerpt(name), column);
    }
    if (const std::string family = table.text(row, "family"); !family.empty()) gpu.family = name_key(family);
    if (const auto price = figure(table, row, "price_per_gpu_hour")) gpu.dollars_per_hour = price;
    gpu.scale_up_gpus = table.whole_number(row, "scale_up_gpus").value_or(gpu.scale_up_gpus);
    require(gpu.scale_up_gpus >= 1, "{}: scale_up_gpus must be at least 1", table.place(row));
    (index ? gpus_[*index] : gpus_.emplace_back()) = gpu;
  }
}

void GpuCatalog::set_price(std::string_view name, double dollars_per_hour) {
  gpus_[&find(name) - gpus_.data()].dollars_per_hour = dollars_per_hour;
}

std::optional<size_t> GpuCatalog::index_of(std::string_view name) const {
  for (size_t i = 0; i < gpus_.size(); ++i) {
    if (gpu_key(gpus_[i].name) == gpu_key(name)) return i;
  }
  return std::nullopt;
}

const GpuSpec& GpuCatalog::find(std::string_view name) const {
  if (const auto index = index_of(name)) return gpus_[*index];
  std::string names;
  for (const GpuSpec& gpu : gpus_) names += gpu.name + ", ";
  throw InputError("the GPU {} is not known; use {}or describe it with --gpu-file", quoted_excerpt(name), names);
}

}  // namespace moat::plan
