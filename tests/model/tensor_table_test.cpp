#include <gmock/gmock.h>

#include <cstdlib>
#include <set>

#include "checkpoint/json_fields.h"
#include "model/draft_model.h"
#include "model/kimi_model.h"
#include "model/support.h"
#include "support/models.h"

namespace moat {
namespace {

using testing::HasSubstr;

constexpr Capacity kLeast{.max_context = 1, .slots = 1, .max_prefill_rows = 1};

// Each tensor's bytes in a checkpoint.
std::map<std::string, int64_t> stored_bytes(const TensorTable& table) {
  std::map<std::string, int64_t> bytes;
  const auto add = [&](const std::vector<Parameter>& parameters) {
    for (const Parameter& parameter : parameters) {
      for (const auto& [spec, first_row, first_column] : parameter.parts) {
        bytes[spec.name] += int64_t{std::max(spec.rows, spec.padded_rows)} * spec.cols * value_bytes(parameter.type);
      }
    }
  };
  add(table.parameters());
  for (const ExpertGroup& group : table.expert_groups()) {
    for (int32_t expert = 0; expert < group.count; ++expert) add(table.expert_parameters(group, expert));
  }
  return bytes;
}

TEST(TensorTable, AccountsForEveryNameAndByteInK3sIndex) {
  if (!test::k3_data()) GTEST_SKIP() << test::kNoK3Data;
  constexpr int64_t kImageEncoderBytes = 894'717'952;
  const test::TemporaryFolder folder;
  const std::filesystem::path unpacked = folder.path() / "index.json";
  const std::string unpack = "gzip -dc \"$K3_DATA/model.safetensors.index.json.gz\" > " + unpacked.string();
  ASSERT_EQ(std::system(unpack.c_str()), 0);  // NOLINT(bugprone-command-processor): the command is ours
  const JsonFields index = JsonFields::read(unpacked);

  Arenas arenas;
  auto bytes = stored_bytes(KimiModel(read_kimi_config(*test::k3_data()), {}, kLeast, arenas).tensors());
  int64_t total = kImageEncoderBytes;
  for (const std::string& name : index.object("weight_map").keys()) {
    if (name.starts_with("vision_tower.") || name.starts_with("mm_projector.")) continue;
    const auto entry = bytes.extract(name);
    ASSERT_TRUE(entry) << name << " is not in the table";
    total += entry.mapped();
  }
  EXPECT_TRUE(bytes.empty()) << bytes.begin()->first << " is not in the index";
  EXPECT_EQ(total, index.object("metadata").naturals("total_size").at(0));
}

TEST(TensorTable, HasThePublishedDraftsTensorsAndParameters) {
  if (!test::k3_data()) GTEST_SKIP() << test::kNoK3Data;
  const test::TemporaryFolder folder;
  std::filesystem::copy(*test::k3_data() / "dspark-config.json", folder.path() / "config.json");
  Arenas arenas;
  const DraftModel draft(read_draft_config(folder.path(), read_kimi_config(*test::k3_data())), {}, kLeast, arenas);
  int64_t values = 0;
  for (const Parameter& parameter : draft.tensors().parameters()) values += int64_t{parameter.rows} * parameter.cols;
  EXPECT_EQ(stored_bytes(draft.tensors()).size(), 62);
  EXPECT_EQ(values, 2'249'289'601);
}

TEST(Support, NamesTheDegreesThatDivideTheModel) {
  const KimiConfig config = read_kimi_config(test::kNanoPath);
  EXPECT_THAT(test::input_error_of([&] { check_supported(config, {}, 3); }), HasSubstr("these do: 1, 2, 4"));
  EXPECT_EQ(test::input_error_of([&] { check_supported(config, {}, 4); }), "");
}

TEST(Support, NamesASizeThatTheKernelsCannotTake) {
  KimiConfig config = read_kimi_config(test::kNanoPath);
  config.moe.inner = 100;
  EXPECT_THAT(test::input_error_of([&] { check_supported(config, {}, 1); }), HasSubstr("moe_intermediate_size is 100"));
}

}  // namespace
}  // namespace moat
