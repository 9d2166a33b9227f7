// K3's whole checkpoint, 1.56 TB, as sparse files that are zeros but for a few marks.
#include <fmt/core.h>
#include <gtest/gtest.h>

#include <fstream>

#include "model/kimi_model.h"
#include "model/weight_loading.h"
#include "ops/reference/backend.h"
#include "support/files.h"

namespace moat {
namespace {

constexpr Capacity kLeast{.max_context = 1, .slots = 1, .max_prefill_rows = 1};
constexpr int64_t kShardBytes = 16 * kGiB;

class SparseCheckpoint {
 public:
  explicit SparseCheckpoint(const TensorTable& whole) {
    for (const Parameter& parameter : whole.parameters()) add(parameter);
    for (const ExpertGroup& group : whole.expert_groups()) {
      for (int32_t expert = 0; expert < group.count; ++expert) {
        for (const Parameter& parameter : whole.expert_parameters(group, expert)) add(parameter);
      }
    }
    end_shard();
    weight_map_.back() = '}';
    test::write_file(path() / "model.safetensors.index.json", R"({"weight_map": {)" + weight_map_ + "}");
  }

  const std::filesystem::path& path() const { return folder_.path(); }

  // Returns where in its shard the byte lies.
  int64_t mark(const std::string& name, int64_t byte, char value) const {
    const auto [shard, offset] = places_.at(name);
    const int64_t position = data_starts_[shard] + offset + byte;
    std::fstream(path() / shard_name(shard), std::ios::in | std::ios::out | std::ios::binary)
        .seekp(position)
        .put(value);
    return position;
  }

 private:
  static std::string shard_name(size_t shard) { return fmt::format("model-{:05}.safetensors", shard); }

  void add(const Parameter& parameter) {
    const char* type = parameter.type == StoredType::kU8 ? "U8" : parameter.type == StoredType::kF32 ? "F32" : "BF16";
    for (const auto& [spec, first_row, first_column] : parameter.parts) {
      if (data_bytes_ > kShardBytes) end_shard();
      const int64_t end = data_bytes_ + int64_t{spec.rows} * spec.cols * value_bytes(parameter.type);
      header_ += fmt::format(R"("{}":{{"dtype":"{}","shape":[{},{}],"data_offsets":[{},{}]}},)", spec.name, type,
                             spec.rows, spec.cols, data_bytes_, end);
      weight_map_ += fmt::format(R"("{}":"{}",)", spec.name, shard_name(data_starts_.size()));
      places_[spec.name] = {data_starts_.size(), data_bytes_};
      data_bytes_ = end;
    }
  }

  void end_shard() {
    header_.back() = '}';
    const uint64_t header_bytes = header_.size();
    const std::filesystem::path file = path() / shard_name(data_starts_.size());
    test::write_file(file, std::string(reinterpret_cast<const char*>(&header_bytes), 8) + header_);
    data_starts_.push_back(8 + std::ssize(header_));
    std::filesystem::resize_file(file, data_starts_.back() + data_bytes_);
    header_ = "{";
    data_bytes_ = 0;
  }

  test::TemporaryFolder folder_;
  std::string header_ = "{";
  std::string weight_map_;
  int64_t data_bytes_ = 0;
  std::vector<int64_t> data_starts_;
  std::unordered_map<std::string, std::pair<size_t, int64_t>> places_;
};

TEST(FullSizeCheckpoint, ARankLoadsItsSlicesFromPastFourGibibytes) {
  if (!test::k3_data()) GTEST_SKIP() << test::kNoK3Data;
  const KimiConfig config = read_kimi_config(*test::k3_data());
  Arenas measuring;
  const SparseCheckpoint files(KimiModel(config, {}, kLeast, measuring).tensors());

  // Rank 5 of 8, in the stage that has layers 0 and 1.
  const Placement placement{.shard = {5, 8}, .stage = {0, 47}};
  const std::string layer = "language_model.model.layers.1.";
  const std::string last_expert = layer + "block_sparse_moe.experts.895.";
  EXPECT_GT(files.mark(layer + "self_attn.o_proj.weight", 2 * (7167LL * 12288 + 5 * 1536 + 3), 'o'), 4 * kGiB);
  EXPECT_GT(files.mark(last_expert + "w3.weight_packed", (5 * 384 + 383) * 1792 + 7, 'u'), 4 * kGiB);
  files.mark(last_expert + "w2.weight_scale", 3583 * 96 + 5 * 12 + 11, 's');
  files.mark(last_expert + "w2.weight_scale", 3583 * 96 + 6 * 12, 'x');  // the next rank's

  Backend backend = make_reference_backend();
  Arenas sizes;
  const KimiModel measured(config, placement, kLeast, sizes);
  const Buffer memory = backend.device->allocate(sizes.weights.bytes());
  Arenas arenas{.weights = Arena(memory.data())};
  const KimiModel model(config, placement, kLeast, arenas);
  const Checkpoint checkpoint(files.path());
  check_tensors(model.tensors(), checkpoint);
  load_weights(model.tensors(), checkpoint, backend);

  const auto output = std::ranges::find(model.tensors().parameters(), layer + "self_attn.o_proj.weight",
                                        [](const Parameter& parameter) { return parameter.parts[0].spec.name; });
  EXPECT_EQ(output->data[2 * (7167 * 1536 + 3)], std::byte{'o'});
  const ExpertGroup& experts = model.tensors().expert_groups().at(0);
  const std::span expert(experts.pointers[895], experts.shape.bytes());
  EXPECT_EQ(expert[experts.shape.matrix_bytes() + 383 * 1792 + 7], std::byte{'u'});
  EXPECT_EQ(expert.back(), std::byte{'s'});
  EXPECT_EQ(std::ranges::count(expert, std::byte{0}), std::ssize(expert) - 2);
}

}  // namespace
}  // namespace moat
