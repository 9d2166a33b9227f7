#include <algorithm>
#include <future>

#include "text/byte_pair_encoder.h"
#include "text/fixtures.h"

namespace moat::test {
namespace {

using Ids = std::vector<TokenId>;

std::string nano_file(const char* name) { return read_file(std::filesystem::path(kNanoPath) / name); }

std::string base64(std::string_view bytes) {
  constexpr std::string_view kDigits = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
  std::string text;
  for (size_t bit = 0; bit < 8 * bytes.size(); bit += 6) {
    const auto byte = [&](size_t i) { return i < bytes.size() ? static_cast<uint8_t>(bytes[i]) : 0; };
    text += kDigits[(byte(bit / 8) << 8 | byte(bit / 8 + 1)) >> (10 - bit % 8) & 63];
  }
  text.resize(round_up(text.size(), 4), '=');
  return text;
}

// The single bytes, then `tokens` from id 256.
std::string vocabulary_with(const std::vector<std::string>& tokens) {
  std::string lines = nano_file("tiktoken.model");
  for (size_t i = 0; i < tokens.size(); ++i) lines += fmt::format("{} {}\n", base64(tokens[i]), 256 + i);
  return lines;
}

TextModel load_files(const std::optional<std::string>& vocabulary, const std::optional<std::string>& config) {
  const TemporaryFolder folder;
  if (vocabulary) write_file(folder.path() / "tiktoken.model", *vocabulary);
  if (config) write_file(folder.path() / "tokenizer_config.json", *config);
  return load_text_model(folder.path());
}

std::vector<std::string> merge_by_search(const std::string& piece, const std::vector<std::string>& tokens) {
  if (std::ranges::count(tokens, piece) != 0) return {piece};
  std::vector<std::string> parts;
  for (const char byte : piece) parts.emplace_back(1, byte);
  for (auto token = tokens.begin(); token != tokens.end();) {
    const auto pair =
        std::ranges::adjacent_find(parts, [&](auto& left, auto& right) { return left + right == *token; });
    if (pair == parts.end()) {
      ++token;
      continue;
    }
    *pair = *token;
    parts.erase(pair + 1);
    token = tokens.begin();
  }
  return parts;
}

TEST(BytePairEncoder, JoinsTheLowestRankLeftmostFirst) {
  Dice dice(3);
  for (int trial = 0; trial < 20; ++trial) {
    std::vector<std::string> tokens;
    while (tokens.size() < 40) {
      const std::string token = dice.join({"a", "b"}, 2 + tokens.size() / 3);
      if (token.size() > 1 && std::ranges::count(tokens, token) == 0) tokens.push_back(token);
    }
    std::ranges::rotate(tokens, tokens.begin() + trial);
    const BytePairEncoder encoder = BytePairEncoder::from_tiktoken(vocabulary_with(tokens));
    PairMerger scratch;
    for (int word = 0; word < 20; ++word) {
      const std::string piece = dice.join({"a", "b", tokens[word]}, 12);
      Ids ids;
      encoder.append_encoded(piece, scratch, ids);
      std::vector<std::string> parts;
      for (const TokenId id : ids) parts.emplace_back(encoder.bytes_of(id));
      ASSERT_EQ(parts, merge_by_search(piece, tokens));
    }
  }
}

TEST(Tokenizer, CutsLongRunsAndLongTextsByCharacters) {
  const TextModel model = load_files(vocabulary_with({"é", "ab", "\t\t"}), "{}");
  const auto ends_with = [&](const std::string& text, const Ids& tail) {
    const Ids ids = model.tokenizer->encode(text);
    return std::ranges::equal(std::span(ids).last(tail.size()), tail);
  };
  EXPECT_TRUE(ends_with(repeat("é", 24'998) + "ab", {257}));
  EXPECT_TRUE(ends_with(repeat("é", 24'999) + "ab", {'a', 'b'}));
  EXPECT_TRUE(ends_with("\x1c" + repeat("é", 24'998) + "ab", {257})) << "U+001C counts as space";
  EXPECT_TRUE(ends_with(repeat("\u3000", 24'998) + "\t\t", {258}));
  EXPECT_TRUE(ends_with(repeat("\u3000", 24'999) + "\t\t", {'\t', '\t'}));
  EXPECT_TRUE(ends_with(repeat("ééé ", 99'999) + "ééab", {257}));
  EXPECT_TRUE(ends_with(repeat("ééé ", 99'999) + "éééab", {'a', 'b'}));
}

TEST(Tokenizer, PlainTextNeverBecomesAControlToken) {
  const Tokenizer& tokenizer = *richest_text().tokenizer;
  Dice dice(4);
  for (int trial = 0; trial < 500; ++trial) {
    const std::string text = dice.hostile_text();
    const Ids ids = tokenizer.encode(text);
    ASSERT_TRUE(std::ranges::none_of(ids, [&](TokenId id) { return tokenizer.is_control(id); })) << text;
    ASSERT_EQ(tokenizer.decode(ids), text);
  }
}

TEST(Tokenizer, ARawPromptMaySpellControlTokens) {
  const Tokenizer& tokenizer = *nano_text().tokenizer;
  const std::string text = "<<|open|>a<|sep|><|reserved_token_300|>[EOS]<|";
  const Ids ids = {'<', 259, 'a', 261, 300, 257, '<', '|'};
  EXPECT_EQ(tokenizer.encode_with_controls(text), ids);
  EXPECT_EQ(tokenizer.decode(ids), text);
}

TEST(Tokenizer, InvalidBytesAndUnknownIdsAreHarmless) {
  const Tokenizer& tokenizer = *nano_text().tokenizer;
  EXPECT_EQ(tokenizer.encode("x\xffy\xe6"), tokenizer.encode("x�y�"));
  EXPECT_EQ(tokenizer.encode_with_controls("\xe6[EOS]"), (Ids{0xef, 0xbf, 0xbd, 257}));
  EXPECT_EQ(tokenizer.decode(Ids{'x', 0xff, -1, 512, INT32_MAX, 'y'}), "x�y");
  EXPECT_EQ(tokenizer.encode(std::string_view("\0", 1)), Ids{0});
}

TEST(Tokenizer, HugeRunsOfEveryKindSurviveARoundTrip) {
  const Tokenizer& tokenizer = *richest_text().tokenizer;
  for (const char* unit : {"a", "A", "あ", "東", "\u0301", "A\u0301", "7", " ", "\n", " \n", "!", "!\x1c", "'s"}) {
    const std::string text = repeat(unit, 60'000);
    EXPECT_TRUE(tokenizer.decode(tokenizer.encode(text)) == text) << unit;
  }
}

TEST(Tokenizer, ThreadsMayShareIt) {
  const std::string text = read_file("conformance/prompts.txt");
  const auto encode = [&] { return richest_text().tokenizer->encode(repeat(text, 10)); };
  const Ids expected = encode();
  std::vector<std::future<Ids>> results(4);
  for (auto& result : results) result = std::async(std::launch::async, encode);
  for (auto& result : results) EXPECT_TRUE(result.get() == expected);
}

TEST(TextModel, AFolderWithoutTokenizerFilesIsNotAnError) {
  const TextModel model = load_files(std::nullopt, std::nullopt);
  EXPECT_FALSE(model.tokenizer || model.chat_format);
  EXPECT_TRUE(contains(model.why_no_tokenizer, "prompts must be token ids"));
  EXPECT_TRUE(contains(model.why_no_chat_format, "no tokenizer"));

  const TemporaryFolder folder;
  write_file(folder.path() / "tokenizer.json", "{}");
  write_file(folder.path() / "tokenizer_config.json", "{}");
  EXPECT_TRUE(contains(load_text_model(folder.path()).why_no_tokenizer, "tokenizer.json"));
}

TEST(TextModel, KimiLinearGetsATokenizerAndNoChatFormat) {
  const TextModel model =
      load_files(vocabulary_with({}), R"({"added_tokens_decoder": {"258": {"content": "<|im_end|>"}}})");
  EXPECT_EQ(model.tokenizer->find_control("<|im_end|>"), 258);
  EXPECT_FALSE(model.chat_format);
  EXPECT_TRUE(contains(model.why_no_chat_format, "lacks Kimi K3's control tokens"));
}

TEST(TextModel, ABrokenFileIsNamedWithItsFault) {
  const std::string vocabulary = vocabulary_with({});
  const std::string config = nano_file("tokenizer_config.json");
  const auto error = [](const std::optional<std::string>& vocabulary_file,
                        const std::optional<std::string>& config_file) {
    return input_error_of([&] { load_files(vocabulary_file, config_file); });
  };
  EXPECT_TRUE(contains(error(std::nullopt, config), "neither tokenizer.json nor tiktoken.model"));
  EXPECT_TRUE(contains(error(vocabulary, std::nullopt), "tokenizer_config.json: it is missing"));
  EXPECT_TRUE(contains(error("", config), "the byte 0 has no token"));
  EXPECT_TRUE(contains(error(vocabulary.substr(0, vocabulary.size() - 2), config), "line 256 is not"));
  EXPECT_TRUE(contains(error(vocabulary + "Y!I= 256\n", config), "line 257 is not"));
  EXPECT_TRUE(contains(error(vocabulary + "==== 256\n", config), "line 257 is not"));
  EXPECT_TRUE(contains(error(vocabulary_with({"a"}), config), "tokens 97 and 256 are the same"));
  EXPECT_TRUE(contains(error("version https://git-lfs.github.com/spec/v1\n", config), "Git LFS pointer"));
  EXPECT_TRUE(contains(error(vocabulary_with({"ab"}), config), "control token 256 is not among"));
  EXPECT_TRUE(contains(error(vocabulary, config.substr(0, 100)), "tokenizer_config.json: malformed JSON"));
  EXPECT_TRUE(contains(error(vocabulary, R"({"added_tokens_decoder": {"x": {}}})"), "has the id 'x'"));
  EXPECT_TRUE(contains(error(vocabulary, R"({"added_tokens_decoder": {"256": {}}})"), "256.content is required"));
}

}  // namespace
}  // namespace moat::test
