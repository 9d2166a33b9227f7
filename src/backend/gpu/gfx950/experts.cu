// MXFP4 experts. Weights are widened to bf16, scale and all, by one instruction for each pair, so activations keep
// their precision. The scaled matrix instructions would need them in FP8.
//
// A packed matrix is cut into strips of two 16-row halves, and a strip into steps of 64 columns. A step is one 16-byte
// load for each lane, holding its four operands, and one word of their scales for each row. Gate and up are the halves
// of one matrix, so a lane has both terms of an activation. Down's rows are dealt to the halves in fours, so a lane has
// eight adjacent outputs.
#include "backend/gpu/gfx950/gfx950_ops.h"
#include "backend/gpu/gfx950/lds.h"
#include "backend/gpu/portable/expert_choice.h"
#include "backend/gpu/portable/expert_groups.h"
#include "ops/scratch.h"

namespace moat::gpu {
namespace gfx950 {
namespace {

constexpr int kWaves = 4;
constexpr int kThreads = kWaves * kWarpSize;
constexpr int kStepValues = 2 * kTile * kPanelColumns;

bool suits(const ExpertShape& shape) {
  return shape.format == ExpertFormat::kMxfp4 && shape.width % kPanelColumns == 0 && shape.inner % kPanelColumns == 0;
}

// One of an expert's two products.
template <bool kIsDown>
struct Product {
  ExpertShape shape;

  MOAT_HOST_DEVICE int strips() const { return kIsDown ? shape.width / (2 * kTile) : shape.inner / kTile; }
  MOAT_HOST_DEVICE int steps() const { return (kIsDown ? shape.inner : shape.width) / kPanelColumns; }

  // Among all the steps of the expert.
  __device__ __forceinline__ int index(int strip, int step) const {
    return (kIsDown ? static_cast<int>(2 * shape.matrix_values() / kStepValues) : 0) + strip * steps() + step;
  }
  __device__ __forceinline__ const Operand* codes(const std::byte* expert, int strip, int step) const {
    return reinterpret_cast<const Operand*>(expert) + int64_t{index(strip, step)} * kWarpSize;
  }
  __device__ __forceinline__ const uint32_t* scales(const std::byte* expert, int strip, int step) const {
    return reinterpret_cast<const uint32_t*>(expert + 3 * shape.matrix_bytes()) + index(strip, step) * kTile;
  }

  // Past the group's end its last pair stands in.
  __device__ __forceinline__ const Bf16* input(const ExpertsArgs& args, const ExpertWork& work,
                                               const ExpertGroup& group, int member) const {
    const int place = group.first + min(member, group.count - 1);
    return kIsDown ? work.activated.row(place) : args.input.row(work.rows[place]);
  }

  __device__ __forceinline__ void finish(const ExpertsArgs& args, const ExpertWork& work, const ExpertGroup& group,
                                         int first_member, int strip, const Quad (&halves)[2]) const {
    const int member = first_member + group_lane();
    if (member >= group.count || strip >= strips()) return;
    if constexpr (kIsDown) {
      store(&work.outputs.at(group.first + member, 2 * kTile * strip + 8 * lane_group()),
            join(narrow_bf16(halves[0]), narrow_bf16(halves[1])));
    } else {
      Quad activated = {};
#pragma unroll
      for (int i = 0; i < 4; ++i) activated[i] = fast_activation(args.activation, halves[0][i], halves[1][i]);
      store(&work.activated.at(group.first + member, kTile * strip + 4 * lane_group()), narrow_bf16(activated));
    }
  }
};

// Operand 2 half + k of a step is that half's kth 32 columns.
__device__ __forceinline__ Operand weights_of(Operand codes, uint32_t scales, int operand) {
  return widen_mxfp4(codes[operand], static_cast<uint8_t>(scales >> (8 * operand)));
}

// A wave packs one step.
__global__ __launch_bounds__(kWarpSize) void pack_experts_kernel(const PackExpertsArgs args) {
  wait_for_previous_kernel();
  const ExpertShape& shape = args.shape;
  const std::byte* source = args.source + blockIdx.y * shape.bytes();
  std::byte* target = args.target + blockIdx.y * shape.bytes();
  const int index = static_cast<int>(blockIdx.x);
  const int down_index = index - Product<true>{shape}.index(0, 0);
  const int columns = down_index < 0 ? shape.width : shape.inner;
  const int own_index = down_index < 0 ? index : down_index;
  const int strip = own_index / (columns / kPanelColumns);
  const int first_column = own_index % (columns / kPanelColumns) * kPanelColumns;

  Operand codes = {};
  uint32_t scales = 0;
#pragma unroll
  for (int operand = 0; operand < 4; ++operand) {
    const int half = operand / 2;
    const int row = down_index < 0 ? kTile * strip + group_lane()
                                   : 2 * kTile * strip + group_lane() / 4 * 8 + 4 * half + group_lane() % 4;
    const int64_t value = (down_index < 0 ? half : 2) * shape.matrix_values() + int64_t{row} * columns + first_column +
                          operand % 2 * kOperandColumns;
    codes[operand] = load<uint32_t>(source + value / 2 + 4 * lane_group());
    scales |= uint32_t{load<uint8_t>(source + 3 * shape.matrix_bytes() + value / kMxfp4Block)} << (8 * operand);
  }
  reinterpret_cast<Operand*>(target)[int64_t{index} * kWarpSize + lane_index()] = codes;
  if (lane_group() == 0)
    reinterpret_cast<uint32_t*>(target + 3 * shape.matrix_bytes())[index * kTile + group_lane()] = scales;
}

// For groups of up to 16 pairs, where only the weights' bytes count, so everything goes straight to registers. The
// waves of a block share the steps of one long strip of gate and up, or each take a short strip of down.
template <bool kIsDown>
__global__ __launch_bounds__(kThreads, 3) void direct_experts_kernel(const ExpertsArgs args, const ExpertWork work) {
  constexpr int kSplit = kIsDown ? 1 : kWaves;
  constexpr int kBatch = kIsDown ? 6 : 7;  // whole rounds, for an eighth of K3's experts
  begin_kernel();
  const Product<kIsDown> product{args.shape};
  const ExpertGroup group = work.groups[blockIdx.y];
  const int strip = (static_cast<int>(blockIdx.x) * kWaves + wave()) / kSplit;
  if (group.count == 0 || strip >= product.strips()) return;
  const Bf16* input = product.input(args, work, group, group_lane()) + lane_group() * kVectorValues;

  Quad sums[2] = {};
  for (int first = wave() % kSplit; first < product.steps(); first += kBatch * kSplit) {
    Operand codes[kBatch];
    uint32_t scales[kBatch];
    Operand inputs[kBatch][2];
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      const int step = min(first + i * kSplit, product.steps() - 1);
      codes[i] = load<Operand>(product.codes(group.expert, strip, step) + lane_index());
      scales[i] = load<uint32_t>(product.scales(group.expert, strip, step) + group_lane());
#pragma unroll
      for (int k = 0; k < 2; ++k) {
        const int column = (first + i * kSplit) * kPanelColumns + k * kOperandColumns;
        inputs[i][k] = load<Operand>(or_zeros(input, column, product.steps() * kPanelColumns));
      }
    }
    keep_loads_together();
#pragma unroll
    for (int i = 0; i < 4 * kBatch; ++i) {
      const int operand = i % 4;
      sums[operand / 2] =
          mfma_bf16(weights_of(codes[i / 4], scales[i / 4], operand), inputs[i / 4][operand % 2], sums[operand / 2]);
    }
  }

  if constexpr (kSplit > 1) {
    __shared__ Quad partials[kWaves][2][kWarpSize];
    for (int half = 0; half < 2; ++half) partials[wave()][half][lane_index()] = sums[half];
    __syncthreads();
    if (wave() != 0) return;
#pragma unroll
    for (int i = 2; i < 2 * kWaves; ++i) sums[i % 2] += partials[i / 2][i % 2][lane_index()];
  }
  product.finish(args, work, group, 0, strip, sums);
}

constexpr int kWaveStrips = 2;
constexpr int kBlockStrips = kWaves * kWaveStrips;

template <int kGroupPairs>
struct GroupStage {
  Panel<kGroupPairs> input;
  Operand codes[kBlockStrips][kWarpSize];
  alignas(16) uint32_t scales[2 * kBlockStrips][kTile];  // the second half only rounds the copy up
};

// For larger groups. A wave widens each of its weights once, and multiplies it by all of the group's rows.
template <int kGroupPairs, bool kIsDown>
__global__ __launch_bounds__(kThreads, kGroupPairs > 64 ? 2 : 3) void grouped_experts_kernel(const ExpertsArgs args,
                                                                                             const ExpertWork work) {
  constexpr int kBands = kGroupPairs / kTile;
  constexpr int kRounds = kGroupPairs / kCopyRows / kWaves;
  using Stage = GroupStage<kGroupPairs>;
  __shared__ Stage stages[3];
  begin_kernel();
  const Product<kIsDown> product{args.shape};
  const int group_blocks = ceil_div(product.strips(), kBlockStrips);
  const int block = block_by_die(group_blocks);
  const ExpertGroup group = work.groups[block / group_blocks];
  if (group.count == 0) return;
  const int first_strip = block % group_blocks * kBlockStrips;
  const auto strip_of = [&](int index) { return min(first_strip + index, product.strips() - 1); };

  const Bf16* inputs[kRounds];
#pragma unroll
  for (int round = 0; round < kRounds; ++round) {
    inputs[round] =
        product.input(args, work, group, (round * kWaves + wave()) * kCopyRows + copied_row()) + copied_column();
  }
  const auto fetch = [&](int step, Stage& stage) {
    if (wave() == 0) {
      copy_to_lds(reinterpret_cast<Operand*>(stage.scales),
                  product.scales(group.expert, strip_of(lane_index() / 4 % kBlockStrips), step) + lane_index() % 4 * 4);
    }
#pragma unroll
    for (int s = 0; s < kWaveStrips; ++s) {
      const int index = wave() * kWaveStrips + s;
      copy_to_lds(stage.codes[index], product.codes(group.expert, strip_of(index), step) + lane_index());
    }
#pragma unroll
    for (int round = 0; round < kRounds; ++round) {
      stage.input.copy((round * kWaves + wave()) * kCopyRows, inputs[round] + step * kPanelColumns);
    }
  };

  Quad sums[kBands][kWaveStrips][2] = {};
  pipeline<kWaveStrips + kRounds>(stages, product.steps(), fetch, [&](int /*step*/, const Stage& stage) {
    Operand weights[kWaveStrips][4];
#pragma unroll
    for (int i = 0; i < 4 * kWaveStrips; ++i) {
      const int index = wave() * kWaveStrips + i / 4;
      weights[i / 4][i % 4] = weights_of(stage.codes[index][lane_index()], stage.scales[index][group_lane()], i % 4);
    }
#pragma unroll
    for (int band = 0; band < kBands; ++band) {
      if (band / 2 * 2 * kTile >= group.count) continue;
#pragma unroll
      for (int k = 0; k < 2; ++k) {
        const Operand input = stage.input.operand(band * kTile, k);
#pragma unroll
        for (int i = 0; i < 2 * kWaveStrips; ++i) {
          sums[band][i / 2][i % 2] = mfma_bf16(weights[i / 2][i % 2 * 2 + k], input, sums[band][i / 2][i % 2]);
        }
      }
    }
  });
#pragma unroll
  for (int i = 0; i < kBands * kWaveStrips; ++i) {
    product.finish(args, work, group, i / kWaveStrips * kTile, first_strip + wave() * kWaveStrips + i % kWaveStrips,
                   sums[i / kWaveStrips][i % kWaveStrips]);
  }
}

template <int kGroupPairs, bool kIsDown>
void multiply(const Gpu& gpu, const ExpertsArgs& args, const ExpertWork& work) {
  const int strips = Product<kIsDown>{args.shape}.strips();
  if constexpr (kGroupPairs == kTile) {
    const Extent grid{kIsDown ? ceil_div(strips, kWaves) : strips, work.max_groups};
    launch(gpu, direct_experts_kernel<kIsDown>, {.grid = grid, .block = {kThreads}}, args, work);
  } else {
    const Extent grid{work.max_groups * ceil_div(strips, kBlockStrips)};
    launch(gpu, grouped_experts_kernel<kGroupPairs, kIsDown>, {.grid = grid, .block = {kThreads}}, args, work);
  }
}

template <int kGroupPairs>
void run(const Gpu& gpu, const ExpertsArgs& args, std::byte* scratch) {
  const ExpertWork work = lay_out_expert_work(args, kGroupPairs, scratch);
  group_pairs(gpu, args, work);
  multiply<kGroupPairs, false>(gpu, args, work);
  multiply<kGroupPairs, true>(gpu, args, work);
  combine_pairs(gpu, args, work);
}

// The smallest groups with which few experts need a second: every stage copies a whole group's rows, used or not.
std::string_view built_in_choice(const ExpertsArgs& args) {
  const int pairs = args.ids.rows * args.ids.cols;
  if (pairs <= 12 * args.expert_count) return "mfma direct";
  return pairs <= 52 * args.expert_count ? "mfma grouped 64" : "mfma grouped 128";
}

}  // namespace
}  // namespace gfx950

void Gfx950Ops::pack_experts(const PackExpertsArgs& args) {
  if (!gfx950::suits(args.shape)) return PortableOps::pack_experts(args);
  note_kernel("pack_experts", "mfma");
  const auto steps = static_cast<int32_t>(3 * args.shape.matrix_values() / gfx950::kStepValues);
  launch(gpu(), gfx950::pack_experts_kernel, {.grid = {steps, args.count}, .block = {kWarpSize}}, args);
}

void Gfx950Ops::experts(const ExpertsArgs& args) {
  if (!gfx950::suits(args.shape)) {
    note_kernel("experts", "portable", /*is_fallback=*/true);
    return PortableOps::experts(args);
  }
  const ExpertKernels kernels = {{"mfma direct", gfx950::run<gfx950::kTile>},
                                 {"mfma grouped 64", gfx950::run<64>},
                                 {"mfma grouped 128", gfx950::run<128>}};
  const ExpertKernel kernel = table_->choose(kernel_shape(args), kernels, gfx950::built_in_choice(args));
  note_kernel("experts", kernel.name);
  kernel.run(gpu(), args, scratch(experts_scratch_bytes(args.shape, args.ids.rows, args.ids.cols)));
}

}  // namespace moat::gpu
