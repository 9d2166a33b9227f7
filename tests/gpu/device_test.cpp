#include <gtest/gtest.h>

#include <algorithm>
#include <ctime>
#include <numeric>
#include <thread>

#include "backend/gpu/backend.h"
#include "base/error.h"
#include "ops/copy_stream.h"

namespace moat {
namespace {

TEST(GpuBackend, AnAbsentGpuIsRefusedWithItsReason) {
  constexpr int32_t kAbsent = 1000;
  const auto reason = why_no_gpu(kAbsent);
  ASSERT_TRUE(reason);
  try {
    make_gpu_backend(GpuKernels::kBest, kAbsent);
    FAIL();
  } catch (const InputError& error) {
    EXPECT_TRUE(std::string_view(error.what()).ends_with(*reason));
  }
}

class GpuDevice : public testing::Test {
 protected:
  void SetUp() override {
    if (const auto reason = why_no_gpu()) GTEST_SKIP() << *reason;
    backend_ = make_gpu_backend();
  }

  Device& device() { return *backend_.device; }
  Ops& ops() { return *backend_.ops; }

  template <typename T>
  std::vector<T> read(const Buffer& buffer) {
    const Buffer host = device().allocate_host(buffer.bytes());
    device().download({host.data(), static_cast<size_t>(host.bytes())}, buffer.data());
    device().synchronize();
    const std::span values(host.data<T>(), host.bytes() / sizeof(T));
    return {values.begin(), values.end()};
  }

 private:
  Backend backend_;
};

TEST_F(GpuDevice, ACopyStreamWaitsForEventsAndGathersRows) {
  constexpr int32_t kRows = 5;
  constexpr int32_t kRowBytes = 4096;
  const Buffer memory = device().allocate(int64_t{2} * kRows * kRowBytes);
  device().fill(memory.data(), memory.bytes(), std::byte{1});
  ops().fake_collective({.seconds = 0.1});
  for (int32_t row = 0; row < 2 * kRows; ++row) {
    device().fill(memory.data() + int64_t{row} * kRowBytes, kRowBytes, static_cast<std::byte>(10 + row));
  }
  const std::unique_ptr<Event> filled = device().make_event();
  filled->record();

  std::vector<std::byte> host(size_t{kRows} * kRowBytes);
  const Buffer pinned = device().pin(host);
  EXPECT_EQ(pinned.data(), host.data());
  const std::unique_ptr<CopyStream> copies = device().make_copy_stream();
  copies->wait_for(*filled);
  copies->copy(dense_matrix(host.data(), kRows, kRowBytes),
               dense_matrix(memory.data(), 2 * kRows, kRowBytes).every_nth_row(1, 2));
  copies->copy(memory.data(), host.data(), std::ssize(host));
  const std::unique_ptr<Event> copied = copies->make_event();
  copied->record();
  device().wait_for(*copied);

  const std::vector<uint8_t> values = read<uint8_t>(memory);
  for (int32_t i = 0; i < kRows * kRowBytes; ++i) ASSERT_EQ(values[i], 11 + i / kRowBytes * 2) << i;
}

TEST_F(GpuDevice, UploadsOutlastTheirSourcesWhileTheStreamIsBusy) {
  constexpr int kPieces = 40;
  constexpr int kPieceValues = 700'001;  // in all, several turns of the ring
  std::vector<int32_t> expected(kPieces * kPieceValues);
  std::iota(expected.begin(), expected.end(), 0);
  const Buffer target = device().allocate(std::ssize(expected) * 4);
  ops().fake_collective({.seconds = 0.2});
  std::vector<int32_t> piece(kPieceValues);
  for (int first = 0; first < std::ssize(expected); first += kPieceValues) {
    std::copy_n(&expected[first], kPieceValues, piece.begin());
    device().upload(target.data<int32_t>() + first, std::as_bytes(std::span(piece)));
  }
  EXPECT_TRUE(read<int32_t>(target) == expected);
}

TEST_F(GpuDevice, AGraphRunsOnlyWhenReplayedAndFromAnyThread) {
  const Buffer target = device().allocate(4);
  device().fill(target.data(), 4, std::byte{0});
  const auto graph = device().capture(
      [&] { ops().fill_random({.data = target.data(), .count = 1, .type = FillType::kF32, .low = 3, .high = 3}); });
  EXPECT_EQ(read<float>(target)[0], 0);
  std::jthread([&] { graph->replay(); }).join();
  EXPECT_EQ(read<float>(target)[0], 3);
}

TEST_F(GpuDevice, TheHostWorksBetweenTheSegmentsOfAGraph) {
  const Buffer target = device().allocate(4);
  const auto set = [&](float value) { ops().fill_random({target.data(), 1, FillType::kF32, value, value}); };
  std::vector<float> seen;
  const auto look = [&] { seen.push_back(read<float>(target)[0]); };
  const auto graph = device().capture([&] {
    set(1);
    device().call_host([&] {
      look();
      set(2);
    });
    device().call_host(look);
    set(3);
  });
  EXPECT_TRUE(seen.empty());
  graph->replay();
  graph->replay();
  look();
  EXPECT_EQ(seen, (std::vector<float>{1, 2, 1, 2, 3}));
}

TEST_F(GpuDevice, StaysUsableAfterAFailedCaptureOrAllocation) {
  const Buffer target = device().allocate(1);
  const std::byte value{7};
  const auto upload = [&] { device().upload(target.data(), {&value, 1}); };
  EXPECT_THROW(device().capture(upload), InternalError);
  EXPECT_THROW(device().allocate(2 * device().info().total_bytes), InputError);
  upload();
  EXPECT_EQ(read<std::byte>(target)[0], value);
}

// Only lower bounds, which a busy machine cannot break.
TEST_F(GpuDevice, CollectivesDoNotOverlap) {
  constexpr int kCount = 100;
  constexpr double kSeconds = 50e-6;
  const auto graph = device().capture([&] {
    for (int i = 0; i < kCount; ++i) ops().fake_collective({.seconds = kSeconds});
  });
  const auto start = device().make_event();
  const auto end = device().make_event();
  start->record();
  graph->replay();
  end->record();
  end->wait();
  EXPECT_TRUE(start->reached());
  EXPECT_GE(end->seconds_since(*start), kCount * kSeconds);
}

TEST_F(GpuDevice, ALongWaitSleeps) {
  constexpr double kSeconds = 0.3;
  ops().fake_collective({.seconds = kSeconds});
  const std::clock_t before = std::clock();
  device().synchronize();
  EXPECT_LT(static_cast<double>(std::clock() - before) / CLOCKS_PER_SEC, kSeconds / 2);
}

}  // namespace
}  // namespace moat
