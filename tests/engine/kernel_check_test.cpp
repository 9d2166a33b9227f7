#include "engine/kernel_check.h"

#include <gmock/gmock.h>

#include <sstream>

#include "backend/cpu/backend.h"
#include "base/error.h"
#include "engine/doctor.h"
#include "engine/harness.h"
#include "engine/thread_cluster.h"
#include "ops/reference/backend.h"
#include "ops/twinned_ops.h"

namespace moat::test {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::ThrowsMessage;

enum class Flaw {
  kNone,
  kExpertsLoseAChoice,
  kManyRowsLoseAColumn,
  kAttentionCannotLaunch,
  kAttentionSeesAhead,
  kSlowPrefill
};

// The CPU's kernels stand for fast ones: they round differently from the reference, and pack experts differently.
class FlawedOps final : public TwinnedOps {
 public:
  FlawedOps(std::unique_ptr<Ops> sound, Flaw flaw) : TwinnedOps(std::move(sound), nullptr), flaw_(flaw) {}

  void experts(const ExpertsArgs& args) override {
    ExpertsArgs changed = args;
    if (flaw_ == Flaw::kExpertsLoseAChoice && args.ids.cols > 1) --changed.ids.cols;
    TwinnedOps::experts(changed);
  }
  void linear(const LinearArgs& args) override {
    LinearArgs changed = args;
    if (flaw_ == Flaw::kManyRowsLoseAColumn && args.input.rows > 1000) --changed.weight.rows;
    TwinnedOps::linear(changed);
  }
  void mla_attend(const MlaAttendArgs& args) override {
    ensure(flaw_ != Flaw::kAttentionCannotLaunch, "failed to launch a kernel");
    TwinnedOps::mla_attend(args);
  }
  void gqa_attend(const GqaAttendArgs& args) override {
    GqaAttendArgs changed = args;
    if (flaw_ == Flaw::kAttentionSeesAhead) changed.causal = false;
    TwinnedOps::gqa_attend(changed);
  }
  void kda_prefill(const KdaArgs& args) override {
    if (flaw_ == Flaw::kSlowPrefill) note_kernel("kda_prefill", "a slow one", /*is_fallback=*/true);
    TwinnedOps::kda_prefill(args);
  }

 private:
  Flaw flaw_;
};

// The twin is the CPU's too where the reference's slowness would add nothing.
Backend twinned(Flaw flaw, Backend twin = make_cpu_backend(1)) {
  Backend fast = make_cpu_backend(1);
  return {std::move(fast.device),
          std::make_unique<TwinnedOps>(std::make_unique<FlawedOps>(std::move(fast.ops), flaw), std::move(twin.ops))};
}

std::vector<std::string> wrong_kernels(Backend backend, bool require_fast_kernels = false) {
  EngineOptions options = nano_options();
  options.require_fast_kernels = require_fast_kernels;
  return find_wrong_kernels(read_deployment(options), options, backend);
}

TEST(KernelCheck, KernelsThatOnlyRoundDifferentlyPass) {
  EXPECT_THAT(wrong_kernels(twinned(Flaw::kNone, make_reference_backend()), true), IsEmpty());
}

TEST(KernelCheck, NamesJustTheOpThatIsWrong) {
  EXPECT_THAT(wrong_kernels(twinned(Flaw::kManyRowsLoseAColumn)), ElementsAre("linear"));
  EXPECT_THAT(wrong_kernels(twinned(Flaw::kAttentionCannotLaunch)), ElementsAre("mla_attend"));
}

TEST(KernelCheck, CoversADenseModel) {
  const TemporaryFolder folder;
  write_file(folder.path() / "config.json", read_file("conformance/configs/qwen3-yarn-tiny.json"));
  const EngineOptions options{.model_path = folder.path()};
  const auto wrong_with = [&](Flaw flaw) {
    Backend backend = twinned(flaw);
    return find_wrong_kernels(read_deployment(options), options, backend);
  };
  EXPECT_THAT(wrong_with(Flaw::kAttentionSeesAhead), ElementsAre("gqa_attend"));
  EXPECT_THAT(wrong_with(Flaw::kManyRowsLoseAColumn), ElementsAre("linear"));

  std::ostringstream report;
  EXPECT_TRUE(run_doctor(options, make_cpu_backend(1), report)) << report.str();
  EXPECT_THAT(report.str(), HasSubstr("gqa_store"));
}

TEST(KernelCheck, WrongExpertsAreReplacedWithTheirPackingBeforeTheWeightsLoad) {
  const auto sound = start_engine(nano_options(), make_cpu_backend(1));
  const auto mended = start_engine(nano_options(), twinned(Flaw::kExpertsLoseAChoice, make_reference_backend()));
  EXPECT_EQ(sound->model().replaced_kernels, 0);
  EXPECT_EQ(mended->model().replaced_kernels, 1);
  EXPECT_EQ(generate(*mended, text_request(20, 6)).tokens, generate(*sound, text_request(20, 6)).tokens);
}

TEST(KernelCheck, AKernelThatIsWrongOnOneRankIsReplacedOnAll) {
  EngineOptions options = nano_options();
  options.tp_size = 2;
  const ThreadedEngine engine(
      options, [](int32_t rank) { return twinned(rank == 1 ? Flaw::kExpertsLoseAChoice : Flaw::kNone); });
  EXPECT_EQ(engine->model().replaced_kernels, 1);
  EXPECT_EQ(generate(*engine, text_request(20, 6)).tokens.size(), 6U);
}

TEST(KernelCheck, RequiringFastKernelsRefusesAWrongOrSlowOrAbsentOne) {
  EXPECT_THAT([] { wrong_kernels(twinned(Flaw::kExpertsLoseAChoice), true); },
              ThrowsMessage<InputError>(HasSubstr("fast kernel for experts/")));
  EXPECT_THAT([] { wrong_kernels(twinned(Flaw::kSlowPrefill), true); },
              ThrowsMessage<InputError>(HasSubstr("a slow one")));
  EXPECT_THAT([] { wrong_kernels(make_cpu_backend(1), true); }, ThrowsMessage<InputError>(HasSubstr("needs a GPU")));
}

TEST(KernelCheck, FusedOpsAreReplacedWithTheirPrimitive) {
  TwinnedOps twins(nullptr, nullptr);
  twins.replace("linears");
  EXPECT_TRUE(twins.is_replaced("linear") && twins.is_replaced("linears"));
  EXPECT_FALSE(twins.is_replaced("experts"));
}

TEST(Doctor, MarksAWrongKernel) {
  Backend backend = make_cpu_backend(1);
  backend.ops = std::make_unique<FlawedOps>(std::move(backend.ops), Flaw::kExpertsLoseAChoice);
  std::ostringstream out;
  EXPECT_FALSE(run_doctor(nano_options(), std::move(backend), out));
  EXPECT_THAT(out.str(), HasSubstr("WRONG experts/"));
}

}  // namespace
}  // namespace moat::test
