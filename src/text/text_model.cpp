#include "text/text_model.h"

#include <charconv>
#include <fstream>
#include <nlohmann/json.hpp>
#include <sstream>

#include "base/error.h"
#include "text/json.h"
#include "text/json_field.h"
#include "text/k3/chat_format.h"
#include "text/k3/tokenizer.h"
#include "text/utf8.h"

namespace moat {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kVocabularyFile = "tiktoken.model";
constexpr std::string_view kConfigFile = "tokenizer_config.json";

// A dangling link counts, since it is a broken file and not an absent one.
bool is_listed(const fs::path& path) {
  std::error_code ignored;
  return fs::exists(fs::symlink_status(path, ignored));
}

template <typename Parse>
auto parse_file(const fs::path& path, const Parse& parse) {
  try {
    const std::ifstream file(path, std::ios::binary);
    require(file.good(), "it is missing or unreadable");
    std::ostringstream stream;
    stream << file.rdbuf();
    require(!stream.view().starts_with("version https://git-lfs"), "it is a Git LFS pointer, not the file itself");
    return parse(stream.view());
  } catch (const InputError& error) {
    throw InputError("cannot load {}: {}. Download the model's tokenizer files again.", path.string(), error.what());
  }
}

std::map<TokenId, std::string> parse_control_spellings(std::string_view config_text) {
  const nlohmann::json config = parse_json(config_text);
  const JsonField added = JsonField(config, "the file")["added_tokens_decoder"];
  std::map<TokenId, std::string> spellings;
  for (const std::string& key : added.keys()) {
    TokenId id = kNone;
    const auto [end, error] = std::from_chars(key.data(), key.data() + key.size(), id);
    if (error != std::errc() || *end != '\0') added.fail(fmt::format("has the id {}", quoted_excerpt(key)));
    spellings[id] = added[key]["content"].string();
  }
  return spellings;
}

TextModel without_tokenizer(std::string_view cause) {
  return {.why_no_tokenizer = fmt::format("{}, so prompts must be token ids", cause),
          .why_no_chat_format = fmt::format("{}, so it cannot chat; send token ids to /v1/completions", cause)};
}

}  // namespace

TextModel load_text_model(const fs::path& folder) {
  if (!is_listed(folder / kVocabularyFile)) {
    if (is_listed(folder / "tokenizer.json")) {
      return without_tokenizer("the model's tokenizer is a tokenizer.json, which moat does not read");
    }
    if (!is_listed(folder / kConfigFile)) {
      return without_tokenizer(fmt::format("the model has no tokenizer ({} and {})", kVocabularyFile, kConfigFile));
    }
  }
  BytePairEncoder encoder = parse_file(folder / kVocabularyFile, BytePairEncoder::from_tiktoken);
  TextModel model;
  model.tokenizer = parse_file(folder / kConfigFile, [&](std::string_view text) {
    return k3::make_tokenizer(std::move(encoder), parse_control_spellings(text));
  });
  model.chat_format = k3::make_chat_format(model.tokenizer);
  if (!model.chat_format) {
    model.why_no_chat_format =
        "the model's tokenizer lacks Kimi K3's control tokens, and K3's is the only chat format that moat has; "
        "write the prompt yourself and send it to /v1/completions";
  }
  return model;
}

}  // namespace moat
