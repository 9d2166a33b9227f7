#include "store/prefix_disk.h"

#include <gmock/gmock.h>

#include <numeric>

#include "base/error.h"
#include "store/weights_digest.h"
#include "support/files.h"

namespace moat {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

constexpr int32_t kItemBytes = 8;
using Item = std::array<std::byte, kItemBytes>;

Item item_of(int value) {
  Item item;
  item.fill(static_cast<std::byte>(value));
  return item;
}

class PrefixesOnDisk : public testing::Test {
 protected:
  PrefixesOnDisk() {
    std::vector<TokenId> tokens(3 * kPageTokens);
    std::iota(tokens.begin(), tokens.end(), 0);
    labels = label_pages(sha256({}), tokens);
    testing::internal::CaptureStderr();
  }
  ~PrefixesOnDisk() override { testing::internal::GetCapturedStderr(); }

  PrefixDisk open(const Digest& identity = {}) const {
    const CacheArray array{.item_bytes = kItemBytes};
    return {folder.path(), identity, ItemLayout({&array, 1}, {}), ItemLayout({&array, 1}, {})};
  }

  // Page i of the prefix goes to place 2 - i.
  void write_prefix() const {
    const PrefixDisk disk = open();
    for (int32_t i = 0; i < 3; ++i) disk.pages().write(2 - i, labels[i], item_of(i));
    disk.states().write(0, labels[2], item_of(3));
  }

  // Fails the test if any is wrong.
  int32_t count_readable_parts(const Digest& identity = {}) const {
    const PrefixDisk disk = open(identity);
    int32_t parts = 0;
    try {
      for (Item item; parts < 4; ++parts) {
        parts < 3 ? disk.pages().read(2 - parts, labels[parts], item) : disk.states().read(0, labels[2], item);
        EXPECT_EQ(item, item_of(parts));
      }
    } catch (const InputError& error) {
      EXPECT_THAT(error.what(), HasSubstr(folder.path().string()));
    }
    return parts;
  }

  test::TemporaryFolder folder;
  std::vector<PageLabel> labels;
};

TEST_F(PrefixesOnDisk, AreListedParentsFirstAndNewestOnly) {
  write_prefix();
  EXPECT_EQ(count_readable_parts(), 4);
  const PrefixDisk disk = open();
  disk.pages().write(5, labels[1], item_of(1));
  const StoredPrefixes stored = disk.list();
  using testing::_;
  using testing::FieldsAre;
  EXPECT_THAT(stored.pages, ElementsAre(FieldsAre(2, kNone, sha256({}), labels[0].tokens, _),
                                        FieldsAre(5, 0, _, labels[1].tokens, _), FieldsAre(0, 1, _, _, _)));
  EXPECT_THAT(stored.states, ElementsAre(FieldsAre(0, 2)));

  disk.pages().cut_to(2);
  EXPECT_TRUE(disk.list().pages.empty() && disk.list().states.empty());
}

TEST_F(PrefixesOnDisk, MissIfAnyByteIsFlippedOrAnyFileIsCutShort) {
  for (const char* name : {"pages.data", "pages.index", "states.data", "states.index"}) {
    write_prefix();
    const std::string sound = test::read_file(folder.path() / name);
    for (size_t place = 0; place < sound.size(); place += place < 64 ? 1 : 7) {
      std::string flipped = sound;
      flipped[place] ^= 1;
      for (const std::string& damaged : {flipped, sound.substr(0, place)}) {
        write_prefix();
        test::write_file(folder.path() / name, damaged);
        ASSERT_LT(count_readable_parts(), 4) << name << " at " << place;
      }
    }
  }
}

TEST_F(PrefixesOnDisk, MissForAnotherIdentityOrPrefix) {
  write_prefix();
  labels[1].parent = labels[0].parent;
  EXPECT_EQ(count_readable_parts(), 1);

  // Even under a header that is ours.
  const std::string foreign = test::read_file(folder.path() / "pages.index");
  EXPECT_EQ(count_readable_parts(sha256({})), 0);
  EXPECT_EQ(std::filesystem::file_size(folder.path() / "pages.data"), 0);
  const std::string header = test::read_file(folder.path() / "pages.index");
  test::write_file(folder.path() / "pages.index", header + foreign.substr(header.size()));
  EXPECT_TRUE(open(sha256({})).list().pages.empty());
}

TEST_F(PrefixesOnDisk, AreNeverWrittenThroughALink) {
  test::write_file(folder.path() / "precious", "kept");
  std::filesystem::create_symlink(folder.path() / "precious", folder.path() / "pages.data");
  EXPECT_THROW(open(), InputError);
  EXPECT_EQ(test::read_file(folder.path() / "precious"), "kept");
}

TEST(ItemLayout, PacksOnlyTheRanksOwnStripeAndJoinsLikeLayers) {
  std::array<std::byte, 1000> memory = {};
  std::byte* base = memory.data();
  const std::vector<CacheArray> arrays = {
      {base, 10, true}, {base + 100, 10, true}, {base + 200, 10, true}, {base + 300, 4}};
  const ItemLayout layout(arrays, {1, 3});
  EXPECT_THAT((std::array{layout.offset(1), layout.offset(2), layout.offset(4), layout.offset(5)}),
              ElementsAre(4, 38, 46, 80));
  using testing::FieldsAre;
  EXPECT_THAT(layout.parts(3), ElementsAre(FieldsAre(base + 312, 1, 4, 4)));
  EXPECT_THAT(layout.parts(4), ElementsAre(FieldsAre(base + 10, 3, 10, 100), FieldsAre(base + 316, 1, 4, 4)));
}

TEST(WeightsDigest, FollowsEveryByteAndNotThePlace) {
  const test::TemporaryFolder folder;
  const std::filesystem::path memo = folder.path() / "memo";
  const std::filesystem::path copy = folder.path() / "copy";
  std::filesystem::copy(test::kNanoDraftPath, copy);
  const Digest original = digest_checkpoint(test::kNanoDraftPath, true, memo);
  EXPECT_EQ(digest_checkpoint(test::kNanoDraftPath, true, memo), original);
  EXPECT_EQ(digest_checkpoint(copy, true, memo), original);
  EXPECT_NE(digest_checkpoint(copy, false, memo), original);

  const std::filesystem::path shard = copy / "model.safetensors";
  const auto written_at = std::filesystem::last_write_time(shard);
  std::string weights = test::read_file(shard);
  weights.back() ^= 1;
  test::write_file(shard, weights);
  std::filesystem::last_write_time(shard, written_at);
  EXPECT_NE(digest_checkpoint(copy, true, memo), original);

  std::string remembered = test::read_file(memo);
  ASSERT_FALSE(remembered.empty());
  remembered.front() ^= 1;
  test::write_file(memo, remembered);
  EXPECT_EQ(digest_checkpoint(test::kNanoDraftPath, true, memo), original);
}

}  // namespace
}  // namespace moat
