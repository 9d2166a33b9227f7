#include "model/staged_upload.h"

#include <gtest/gtest.h>

#include <numeric>

#include "base/error.h"
#include "ops/reference/backend.h"

namespace moat {
namespace {

TEST(StagedUpload, GivesEachBatchToItsOwnWorkBeforeTheNextLands) {
  const Backend backend = make_reference_backend();
  std::array<std::byte, 2> staging{};
  std::vector<int> seen;
  StagedUpload upload(*backend.device, 2);
  for (int batch = 0; batch < 10; ++batch) {
    const auto fill = [=](int i) {
      return [=](std::byte* bytes) { bytes[i] = static_cast<std::byte>(2 * batch + i); };
    };
    upload.send(staging.data(), 2, {fill(0), fill(1)}, [&] {
      for (const std::byte value : staging) seen.push_back(std::to_integer<int>(value));
    });
  }
  upload.finish();
  std::vector<int> expected(20);
  std::iota(expected.begin(), expected.end(), 0);
  EXPECT_EQ(seen, expected);
}

TEST(StagedUpload, PassesOnWhatAFillThrows) {
  const Backend backend = make_reference_backend();
  std::byte target{};
  StagedUpload upload(*backend.device, 1);
  upload.send(&target, 1, {[](std::byte* /*bytes*/) { throw InputError("unreadable"); }});
  EXPECT_THROW(upload.finish(), InputError);
}

}  // namespace
}  // namespace moat
