#include "server/gpu_meter.h"

#include <gmock/gmock.h>

#include <cstdlib>

#include "server/metrics.h"

namespace moat::test {
namespace {

using testing::DoubleEq;
using testing::HasSubstr;
using testing::Not;
using testing::Optional;

GpuMeter open(const char* device_name, int32_t count, const char* visible = nullptr) {
  for (const char* name : {"CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES"}) unsetenv(name);
  if (visible != nullptr) setenv("CUDA_VISIBLE_DEVICES", visible, 1);
  return open_gpu_meter(device_name, count);
}

TEST(GpuMeter, SumsTheGpusInUseAndNoOthers) {
  EXPECT_EQ(open("NVIDIA H200", 2)().memory_used_bytes, 11);
  EXPECT_THAT(open("NVIDIA H200", 2)().energy_joules, Optional(DoubleEq(21)));
  EXPECT_EQ(open("NVIDIA H200", 2, "GPU-c,1,0")().memory_used_bytes, 110);
  EXPECT_EQ(open("AMD Instinct MI355X", 2, "4,5")().memory_used_bytes, 209);
  EXPECT_THAT(open("AMD Instinct MI355X", 2)().energy_joules, Optional(DoubleEq(60)));
}

TEST(GpuMeter, GivesNothingRatherThanAPart) {
  EXPECT_FALSE(open("AMD EPYC 9965", 1));
  EXPECT_FALSE(open("NVIDIA H200", 4));
  EXPECT_THAT(Metrics("m").render({}, {}, open("NVIDIA H200", 3)()),
              testing::AllOf(HasSubstr("moat:gpu_memory_used_bytes{model_name=\"m\"} 111"), Not(HasSubstr("energy"))));
}

}  // namespace
}  // namespace moat::test
