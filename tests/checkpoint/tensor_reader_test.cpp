#include "checkpoint/tensor_reader.h"

#include <gmock/gmock.h>

#include "support/models.h"

namespace moat {
namespace {

// One is too small to be read past the page cache, and the others end their files or lie at odd offsets.
TEST(TensorReader, ReadsAnyRangeAndSaysWhenAFileHasChanged) {
  const test::TemporaryFolder folder;
  const std::filesystem::path path = folder.path() / "model.safetensors";
  const std::string header = R"({"a":{"dtype":"U8","shape":[300001],"data_offsets":[0,300001]}})";
  std::string content = static_cast<char>(header.size()) + std::string(7, '\0') + header;
  for (int i = 0; i < 300001; ++i) content += static_cast<char>(i % 251);
  test::write_file(path, content);

  const Checkpoint checkpoint(folder.path());
  const TensorReader reader(checkpoint);
  const StoredTensor& tensor = checkpoint.tensor("a");
  std::vector<std::byte> room;
  for (const auto& [first, bytes] : {std::pair(5, 100), {0, 300001}, {4025, 131072}, {200000, 100001}}) {
    EXPECT_TRUE(std::ranges::equal(reader.read(tensor, first, bytes, room), tensor.data.subspan(first, bytes)))
        << first;
  }

  const auto written = std::filesystem::last_write_time(path);
  test::write_file(path, content);
  std::filesystem::last_write_time(path, written + std::chrono::milliseconds(10));  // the clock may not have ticked
  EXPECT_THAT(test::input_error_of([&] { reader.read(tensor, 0, 100, room); }),
              testing::HasSubstr("model.safetensors: it has been written to"));

  std::filesystem::resize_file(path, 250000);
  for (const int first : {100000, 299000}) {
    EXPECT_THAT(test::input_error_of([&] { reader.read(tensor, first, 300001 - first, room); }),
                testing::HasSubstr("model.safetensors: it has been cut short"));
  }
}

}  // namespace
}  // namespace moat
