#include "model/weight_loading.h"

#include <gmock/gmock.h>

#include <cstring>

#include "model/kimi_model.h"
#include "ops/reference/backend.h"
#include "support/models.h"

namespace moat {
namespace {

using testing::AllOf;
using testing::HasSubstr;

const std::string kLayer = "language_model.model.layers.1.";

std::string error_checking(const test::ModelCopy& copy) {
  Arenas arenas;
  const KimiModel model(read_kimi_config(copy.path()), {}, {.slots = 1}, arenas);
  return test::input_error_of([&] { check_tensors(model.tensors(), Checkpoint(copy.path())); });
}

TEST(WeightLoading, NamesATensorOfTheWrongShape) {
  const test::ModelCopy copy;
  EXPECT_EQ(error_checking(copy), "");
  copy.replace("config.json", R"("intermediate_size": 512)", R"("intermediate_size": 1024)");
  EXPECT_THAT(error_checking(copy),
              HasSubstr("gate_proj.weight has the shape [512, 256], but config.json implies [1024"));
}

TEST(WeightLoading, NamesAMissingTensor) {
  const test::ModelCopy copy;
  copy.replace("model-00001-of-000002.safetensors", "layers.1.block_sparse_moe.experts.9.w2.weight_scale",
               "layers.1.block_sparse_moe.experts.9.w2.weight_other");
  EXPECT_THAT(error_checking(copy),
              HasSubstr("has no tensor " + kLayer + "block_sparse_moe.experts.9.w2.weight_scale"));
}

TEST(WeightLoading, NamesATensorOfTheWrongType) {
  const test::ModelCopy copy;
  copy.replace("model-00001-of-000002.safetensors", R"("F32")", R"("I32")");
  EXPECT_THAT(error_checking(copy), AllOf(HasSubstr("has the type I32"), HasSubstr("a float type")));
}

TEST(WeightLoading, ARankGetsItsOwnSlices) {
  Backend backend = make_reference_backend();
  const Buffer memory = backend.device->allocate(4 * kMiB);
  Arena arena(memory.data());
  TensorTable table({.rank = 3, .count = 4}, arena);
  const TensorSpec query = linear_spec(kLayer + "self_attn.q_proj", 512, 256, Split::kRows);
  const TensorSpec decay = linear_spec(kLayer + "self_attn.f_a_proj", 128, 256, Split::kNone);
  const TensorSpec beta = linear_spec(kLayer + "self_attn.b_proj", 4, 256, Split::kRows);
  const TensorSpec output = linear_spec(kLayer + "self_attn.o_proj", 256, 512, Split::kColumns);
  const TensorSpec up = linear_spec(kLayer + "block_sparse_moe.routed_expert_up_proj", 256, 128, Split::kColumns);
  const TensorSpec rate{kLayer + "self_attn.A_log", 4, 1, Split::kRows, {}, 128};
  const TensorSpec norm = norm_spec(kLayer + "input_layernorm", 256);
  const Matrix<const Bf16> stacked = table.stacked({query, decay, beta}, 16);
  const Matrix<const Bf16> joined = table.side_by_side({output, up});
  const float* floats = table.floats({rate, norm});
  const ExpertGroup experts = table.experts(kLayer + "block_sparse_moe.experts", 16, {ExpertFormat::kMxfp4, 128, 128});

  const Checkpoint checkpoint(test::kNanoPath);
  check_tensors(table, checkpoint);
  std::memset(memory.data(), 0xff, memory.bytes());
  load_weights(table, checkpoint, backend);

  const auto stored = [&](const TensorSpec& spec, int32_t row, int32_t column) {
    return checkpoint.tensor(spec.name).value(int64_t{row} * spec.cols + column);
  };
  EXPECT_EQ(to_float(stacked.at(5, 9)), stored(query, 384 + 5, 9));
  EXPECT_EQ(to_float(stacked.at(128 + 5, 9)), stored(decay, 5, 9));
  EXPECT_EQ(to_float(stacked.at(256, 9)), stored(beta, 3, 9));
  EXPECT_EQ(to_float(stacked.at(271, 255)), 0);
  EXPECT_EQ(to_float(joined.at(200, 7)), stored(output, 200, 384 + 7));
  EXPECT_EQ(to_float(joined.at(200, 128 + 7)), stored(up, 200, 96 + 7));
  EXPECT_EQ(floats[0], stored(rate, 3, 0));
  EXPECT_EQ(floats[1 + 77], stored(norm, 77, 0));

  // The reference back end keeps experts as the checkpoint has them.
  const auto bytes = [&](const char* name) { return checkpoint.tensor(experts.prefix + ".15." + name).data; };
  const std::byte* expert = experts.pointers[15];
  const int64_t matrix = experts.shape.matrix_bytes();
  EXPECT_EQ(std::memcmp(expert + matrix, &bytes("w3.weight_packed")[96 * 64], matrix), 0);
  EXPECT_EQ(std::memcmp(expert + 2 * matrix + 100 * 16, &bytes("w2.weight_packed")[100 * 64 + 48], 16), 0);
  EXPECT_EQ(expert[experts.shape.bytes() - 1], bytes("w2.weight_scale").back());
}

}  // namespace
}  // namespace moat
