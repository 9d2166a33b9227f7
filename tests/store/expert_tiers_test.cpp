#include "store/expert_tiers.h"

#include <gmock/gmock.h>

#include <atomic>
#include <numeric>
#include <random>

#include "backend/cpu/backend.h"
#include "base/error.h"
#include "ops/scratch.h"
#include "store/late_gpu.h"

namespace moat {
namespace {

// A layer has more experts than one round takes, or than the disk's reads have room for.
constexpr ExpertSet kSet{{ExpertFormat::kMxfp4, 64, 32}, 3, 80, 4};
constexpr int32_t kTotal = 240;
constexpr int32_t kMaxRows = 70;
constexpr ExpertCosts kEvenCosts{.copy = 2, .cpu = 1, .cpu_row = 0.25};
constexpr ExpertCosts kSlowLink{.copy = 1e9, .cpu = 1};
constexpr ExpertTiers::Spells kNearlyAlwaysMoving{1, 100000, 1};

struct Disk {
  Disk() : bytes(kTotal * kSet.shape.bytes()) {
    std::mt19937 random(1);
    for (int64_t i = 0; std::byte& byte : bytes) {
      const bool is_scale = i++ % kSet.shape.bytes() >= 3 * kSet.shape.matrix_bytes();
      byte = static_cast<std::byte>(is_scale ? 122 + random() % 3 : random());
    }
  }
  const std::byte* expert(int32_t key) const { return &bytes[key * kSet.shape.bytes()]; }

  std::vector<std::byte> bytes;
  std::atomic<bool> fails = false;
};

class Halves final : public ExpertSource {
 public:
  explicit Halves(const Disk& disk) : disk_(disk) {}
  int32_t parts() const override { return 2; }
  void read(int32_t key, int32_t part, std::byte* expert, std::vector<std::byte>& /*room*/) const override {
    require(!disk_.fails, "the disk has failed");
    const int64_t half = kSet.shape.bytes() / 2;
    std::copy_n(disk_.expert(key) + part * half, half, expert + part * half);
  }

 private:
  const Disk& disk_;
};

Backend with_scratch(Backend backend, Buffer& scratch) {
  scratch = backend.device->allocate(experts_scratch_bytes(kSet.shape, kMaxRows, kSet.chosen));
  backend.ops->set_scratch({scratch.data(), static_cast<size_t>(scratch.bytes())});
  backend.make_host = [](double /*share*/) { return make_cpu_backend(1); };
  return backend;
}

// Runs steps through the tiers, and through one op that holds every expert.
class Rig {
 public:
  Rig(ExpertSlots slots, std::optional<ExpertCosts> costs, int32_t nodes = 1, std::optional<int32_t> shared = {},
      ExpertTiers::Spells spells = kNearlyAlwaysMoving)
      : backend_(with_scratch(slots.has_gpu ? test::make_late_gpu() : make_cpu_backend(1), scratch_)) {
    if (costs) costs->nodes = nodes;
    if (costs && !slots.has_gpu) costs->copy = INFINITY;
    tiers.emplace(ExpertTiers::Spec{kSet, slots, kMaxRows, std::vector<NumaNode>(nodes), shared, costs, spells},
                  std::make_unique<Halves>(disk), backend_);
  }

  // Rows choose among `open` experts from `first`, and the last is padding if there are several. Returns whether the
  // outputs have the same bits.
  bool step(int32_t rows, int32_t first = 0, int32_t open = kSet.per_layer) {
    std::vector<Layer> layers;
    layers.reserve(kSet.layers);
    for (int32_t index = 0; index < kSet.layers; ++index) {
      Layer& layer = layers.emplace_back(rows, first, open, random_);
      tiers->run(index, layer.args(layer.tiered));
      std::vector<const std::byte*> table;
      table.reserve(kSet.per_layer);
      for (int32_t id = 0; id < kSet.per_layer; ++id) table.push_back(disk.expert(index * kSet.per_layer + id));
      whole_.ops->experts(layer.args(layer.whole, table.data()));
    }
    backend_.device->synchronize();
    return std::ranges::all_of(layers, [](const Layer& layer) {
      return std::ranges::equal(layer.tiered, layer.whole, {}, &Bf16::bits, &Bf16::bits);
    });
  }

  // What a step adds to the hits of the GPU, RAM and disk.
  std::array<int64_t, 3> hits(int32_t rows, int32_t first, int32_t open) {
    const ExpertStats before = tiers->stats();
    EXPECT_TRUE(step(rows, first, open));
    const ExpertStats& now = tiers->stats();
    return {now.gpu.hits - before.gpu.hits, now.ram.hits - before.ram.hits, now.disk.hits - before.disk.hits};
  }

  Disk disk;

 private:
  struct Layer {
    Layer(int32_t rows, int32_t first, int32_t open, std::mt19937& random)
        : rows(rows), input(rows * kSet.shape.width), tiered(input.size()), whole(input.size()) {
      std::uniform_real_distribution<float> uniform(-1, 1);
      for (Bf16& value : input) value = to_bf16(uniform(random));
      std::vector<int32_t> deck(open);
      std::iota(deck.begin(), deck.end(), first);
      for (int32_t row = 0; row < rows; ++row) {
        std::ranges::shuffle(deck, random);
        for (int32_t i = 0; i < kSet.chosen; ++i) {
          ids.push_back(row > 0 && row == rows - 1 ? kNone : deck[i]);
          weights.push_back(uniform(random));
        }
      }
    }

    ExpertsArgs args(std::vector<Bf16>& out, const std::byte* const* table = nullptr) const {
      return {.input = dense_matrix(input.data(), rows, kSet.shape.width),
              .ids = dense_matrix(ids.data(), rows, kSet.chosen),
              .weights = dense_matrix(weights.data(), rows, kSet.chosen),
              .shape = kSet.shape,
              .experts = table,
              .expert_count = kSet.per_layer,
              .activation = {4, 25},
              .out = dense_matrix(out.data(), rows, kSet.shape.width)};
    }

    int32_t rows;
    std::vector<Bf16> input;
    std::vector<int32_t> ids;
    std::vector<float> weights;
    std::vector<Bf16> tiered;
    std::vector<Bf16> whole;
  };

  std::mt19937 random_{2};
  Buffer scratch_;
  Buffer whole_scratch_;
  Backend backend_;
  Backend whole_ = with_scratch(make_cpu_backend(1), whole_scratch_);

 public:
  std::optional<ExpertTiers> tiers;
};

using testing::ElementsAre;

TEST(ExpertTiers, GiveTheSameBitsWhereverExpertsLieAndRun) {
  const std::vector<ExpertSlots> layouts = {{false, 0, 0},  {false, 0, 24},     {true, 0, 0},   {true, 1, 1},
                                            {true, 24, 50}, {true, 24, kTotal}, {true, 230, 10}};
  const std::vector<std::optional<ExpertCosts>> costs = {kEvenCosts, kSlowLink, ExpertCosts{.copy = 0, .cpu = 1}, {}};
  for (int32_t trial = 0; const ExpertSlots& slots : layouts) {
    for (size_t kind = 0; kind < costs.size(); ++kind) {
      const int32_t nodes = 1 + trial++ % 3;
      SCOPED_TRACE(fmt::format("{} on the GPU, {} in RAM, costs {}, {} nodes", slots.gpu, slots.ram, kind, nodes));
      Rig rig(slots, costs[kind], nodes);
      for (const int32_t rows : {1, kMaxRows, 3, 20}) EXPECT_TRUE(rig.step(rows)) << rows << " rows";
      for (const int32_t first : {70, 70, 30, 30}) EXPECT_TRUE(rig.step(kMaxRows, first, 10)) << "from " << first;
      EXPECT_TRUE(rig.step(kMaxRows));
    }
  }
}

TEST(ExpertTiers, StartEvenOverTheLayersWithNoExpertTwice) {
  Rig rig({true, 12, 12}, kSlowLink);
  EXPECT_THAT(rig.hits(1, 0, 4), ElementsAre(12, 0, 0));
  EXPECT_THAT(rig.hits(1, 4, 4), ElementsAre(0, 12, 0));
  EXPECT_THAT(rig.hits(1, 8, 4), ElementsAre(0, 0, 12));
  EXPECT_EQ(rig.tiers->stats().disk.hit_bytes, 12 * kSet.shape.bytes());
  EXPECT_EQ(rig.tiers->stats().disk.held_bytes, (kTotal - 24) * kSet.shape.bytes());
  EXPECT_EQ(rig.tiers->stats().copied_bytes, 0);
}

TEST(ExpertTiers, TheMostUsedRiseEvenIfNoStepGainsByCopying) {
  Rig rig({true, 12, 12}, kSlowLink);
  const auto favour = [&](int32_t first, int32_t steps, int32_t rows) {
    for (int32_t step = 0; step < steps; ++step) rig.step(rows, first, 4);
    return rig.hits(1, first, 4);
  };
  EXPECT_THAT(favour(60, 8, 20), ElementsAre(12, 0, 0));
  EXPECT_THAT(favour(40, 2, 2), ElementsAre(0, 12, 0));
  EXPECT_THAT(favour(20, 12, kMaxRows), ElementsAre(12, 0, 0));
}

TEST(ExpertTiers, BetweenSpellsABatchIsSharedOutAlikeEachTime) {
  Rig rig({true, 12, 6}, kEvenCosts, 1, {}, {.first_frozen = 100, .moving = 100, .frozen = 100});
  const auto shares = [&](int32_t first) {
    const int64_t copied_bytes = rig.tiers->stats().copied_bytes;
    const std::array<int64_t, 3> hits = rig.hits(21, first, 4);
    return std::pair(hits, rig.tiers->stats().copied_bytes - copied_bytes);
  };
  const auto cold = shares(60);
  for (int32_t step = 1; step < 5; ++step) EXPECT_EQ(shares(60), cold);
  for (int32_t step = 0; step < 5; ++step) shares(60);
  const auto later = shares(20);
  for (int32_t step = 1; step < 4; ++step) EXPECT_EQ(shares(20), later);
  EXPECT_THAT(shares(60).first, ElementsAre(12, 0, 0));
}

TEST(ExpertTiers, ALongPromptLeavesTheCacheItsHits) {
  Rig rig({true, 160, kTotal}, ExpertCosts{.copy = 0, .cpu = 1});
  for (int32_t step = 0; step < 4; ++step) EXPECT_GT(rig.hits(kMaxRows, 0, kSet.per_layer)[0], 120) << step;
}

TEST(ExpertTiers, SharedStorageGivesNoHits) {
  Rig rig({true, 12, kTotal}, kSlowLink, 1, 5);
  rig.step(1, 40, 4);
  EXPECT_EQ(rig.tiers->stats().gpu.hits, 0);
  EXPECT_EQ(rig.tiers->stats().ram.hits, 12);
}

TEST(ExpertTiers, AFailedReadIsThrown) {
  Rig rig({true, 4, 4}, kEvenCosts);
  rig.disk.fails = true;
  EXPECT_THAT([&] { rig.step(kMaxRows); }, testing::ThrowsMessage<InputError>(testing::HasSubstr("disk has failed")));
}

}  // namespace
}  // namespace moat
