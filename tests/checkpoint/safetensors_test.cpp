#include "checkpoint/safetensors.h"

#include <gmock/gmock.h>

#include <cmath>

#include "support/models.h"

namespace moat {
namespace {

using namespace std::string_literals;
using testing::AllOf;
using testing::HasSubstr;

constexpr const char* kShard = "model-00002-of-000002.safetensors";

std::string file_with(const std::string& header, const std::string& data) {
  const uint64_t bytes = header.size();
  return std::string(reinterpret_cast<const char*>(&bytes), sizeof(bytes)) + header + data;
}

std::string error_opening(const std::filesystem::path& folder) {
  return test::input_error_of([&] { Checkpoint{folder}; });
}

std::string error_opening_file(const std::string& content) {
  const test::TemporaryFolder folder;
  test::write_file(folder.path() / "model.safetensors", content);
  return error_opening(folder.path());
}

TEST(Safetensors, ReadsEveryFloatTypeAtAnyAlignment) {
  const test::TemporaryFolder folder;
  test::write_file(folder.path() / "model.safetensors",
                   file_with(R"({"byte": {"dtype": "U8", "shape": [1], "data_offsets": [0, 1]},
                                 "half": {"dtype": "F16", "shape": [3], "data_offsets": [1, 7]},
                                 "brain": {"dtype": "BF16", "shape": [], "data_offsets": [7, 9]},
                                 "single": {"dtype": "F32", "shape": [1, 1], "data_offsets": [9, 13]},
                                 "double": {"dtype": "F64", "shape": [1], "data_offsets": [13, 21]}})",
                             "x\x00\xbe\x01\x00\x00\x7c\x40\x40\x00\x00\x20\x41\x00\x00\x00\x00\x00\x00\x1c\x40"s));
  const Checkpoint checkpoint(folder.path());
  EXPECT_EQ(checkpoint.tensor("half").value(0), -1.5F);
  EXPECT_EQ(checkpoint.tensor("half").value(1), 0x1p-24F);
  EXPECT_EQ(checkpoint.tensor("half").value(2), INFINITY);
  EXPECT_EQ(checkpoint.tensor("brain").value(0), 3);
  EXPECT_EQ(checkpoint.tensor("single").value(0), 10);
  EXPECT_EQ(checkpoint.tensor("double").value(0), 7);
}

TEST(Safetensors, NamesAMissingShard) {
  const test::ModelCopy copy;
  std::filesystem::remove(copy.path() / kShard);
  EXPECT_THAT(error_opening(copy.path()), AllOf(HasSubstr(kShard), HasSubstr("missing")));
}

TEST(Safetensors, NamesATruncatedShardWhereverItEnds) {
  const test::ModelCopy copy;
  const uintmax_t whole = std::filesystem::file_size(copy.path() / kShard);
  for (const uintmax_t bytes : {whole - 1, whole / 2, uintmax_t{100}, uintmax_t{7}, uintmax_t{0}}) {
    std::filesystem::resize_file(copy.path() / kShard, bytes);
    EXPECT_THAT(error_opening(copy.path()), AllOf(HasSubstr(kShard), HasSubstr("truncated"))) << bytes;
  }
}

TEST(Safetensors, RefusesAShardOutsideTheFolder) {
  const test::ModelCopy copy;
  copy.replace("model.safetensors.index.json", kShard, "../x.safetensors");
  EXPECT_THAT(error_opening(copy.path()), HasSubstr("outside its folder"));
}

TEST(Safetensors, RefusesHeadersThatLie) {
  const auto error_for = [](const std::string& entry) {
    return error_opening_file(file_with(R"({"t": {"dtype": "F32", )" + entry + "}}", "12345678"));
  };
  EXPECT_EQ(error_for(R"("shape": [2], "data_offsets": [0, 8])"), "");
  EXPECT_THAT(error_for(R"("shape": [3], "data_offsets": [0, 8])"), HasSubstr("its shape needs 12"));
  EXPECT_THAT(error_for(R"("shape": [4611686018427387906], "data_offsets": [0, 8])"), HasSubstr("corrupt"));
  EXPECT_THAT(error_for(R"("shape": [2], "data_offsets": [8, 0])"), HasSubstr("data_offsets"));
  EXPECT_THAT(error_for(R"("shape": [2], "data_offsets": [-8, 0])"), HasSubstr("data_offsets"));
  EXPECT_THAT(error_for(R"("shape": [2], "data_offsets": [0, 18446744073709551615])"), HasSubstr("data_offsets"));
  EXPECT_THAT(error_opening_file(file_with(std::string(100000, '[') + std::string(100000, ']'), "")),
              HasSubstr("must hold a JSON object"));
}

TEST(Safetensors, RecognisesWhatIsNotWeights) {
  EXPECT_THAT(error_opening_file("version https://git-lfs.github.com/spec/v1\n"), HasSubstr("git lfs pull"));
  EXPECT_THAT(error_opening_file("<!DOCTYPE html><html>"), HasSubstr("not a safetensors file"));
  EXPECT_THAT(error_opening(test::TemporaryFolder().path()), HasSubstr("--load-format dummy"));
}

}  // namespace
}  // namespace moat
