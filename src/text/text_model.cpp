#include "text/text_model.h"

#include <charconv>
#include <fstream>
#include <nlohmann/json.hpp>
#include <sstream>

#include "base/error.h"
#include "text/json.h"
#include "text/json_field.h"
#include "text/json_tokenizer/tokenizer.h"
#include "text/k3/chat_format.h"
#include "text/k3/tokenizer.h"
#include "text/templated/chat_format.h"
#include "text/utf8.h"

namespace moat {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kVocabularyFile = "tiktoken.model";
constexpr std::string_view kConfigFile = "tokenizer_config.json";
constexpr std::string_view kTokenizerFile = "tokenizer.json";
constexpr std::string_view kTemplateFile = "chat_template.jinja";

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

std::string without_chat(std::string_view cause) {
  return fmt::format("{}; write the prompt yourself and send it to /v1/completions", cause);
}

TextModel load_tiktoken_model(const fs::path& folder) {
  BytePairEncoder encoder = parse_file(folder / kVocabularyFile, BytePairEncoder::from_tiktoken);
  TextModel model;
  model.tokenizer = parse_file(folder / kConfigFile, [&](std::string_view text) {
    return k3::make_tokenizer(std::move(encoder), parse_control_spellings(text));
  });
  model.chat_format = k3::make_chat_format(model.tokenizer);
  if (!model.chat_format) {
    model.why_no_chat_format = without_chat("the model's tokenizer lacks Kimi K3's control tokens");
  }
  return model;
}

templated::ChatSettings read_chat_settings(const JsonField& config) {
  templated::ChatSettings settings;
  for (const char* const name : {"bos_token", "eos_token", "pad_token", "unk_token"}) {
    const JsonField token = config[name];
    if (token) settings.special_tokens[name] = (token.is_string() ? token : token["content"]).string();
  }
  const JsonField templates = config["chat_template"];
  if (!templates.is_array()) {
    settings.chat_template = templates.string_or_empty();
    return settings;
  }
  for (const JsonField& named : templates.items()) {
    if (named["name"].string() == "default") settings.chat_template = named["template"].string();
    if (named["name"].string() == "tool_use") settings.tool_template = named["template"].string();
  }
  return settings;
}

// Files that cannot be read are broken. Those that ask for what moat lacks leave the rest of the model usable.
TextModel load_json_model(const fs::path& folder) {
  const nlohmann::json file = parse_file(folder / kTokenizerFile, parse_json);
  templated::ChatSettings settings;
  if (is_listed(folder / kConfigFile)) {
    settings = parse_file(folder / kConfigFile, [](std::string_view text) {
      return read_chat_settings(JsonField(parse_json(text), "the file"));
    });
  }
  if (is_listed(folder / kTemplateFile)) {
    settings.chat_template =
        parse_file(folder / kTemplateFile, [](std::string_view text) { return std::string(text); });
  }

  std::shared_ptr<const JsonTokenizer> tokenizer;
  try {
    tokenizer = std::make_shared<JsonTokenizer>(JsonField(file, "the file"));
  } catch (const InputError& error) {
    return without_tokenizer(fmt::format("the model's {} cannot be used ({})", kTokenizerFile, error.what()));
  }
  if (settings.chat_template.empty()) {
    return {.tokenizer = tokenizer, .why_no_chat_format = without_chat("the model has no chat template")};
  }
  try {
    return {.tokenizer = tokenizer, .chat_format = templated::make_chat_format(tokenizer, settings)};
  } catch (const InputError& error) {
    const std::string cause = fmt::format("the model's chat template cannot be used ({})", error.what());
    return {.tokenizer = tokenizer, .why_no_chat_format = without_chat(cause)};
  }
}

}  // namespace

TextModel load_text_model(const fs::path& folder) {
  if (is_listed(folder / kVocabularyFile)) return load_tiktoken_model(folder);
  if (is_listed(folder / kTokenizerFile)) return load_json_model(folder);
  require(
      !is_listed(folder / kConfigFile),
      "cannot load the tokenizer in {}: it has {}, but neither {} nor {}. Download the model's tokenizer files again.",
      folder.string(), kConfigFile, kTokenizerFile, kVocabularyFile);
  return without_tokenizer(fmt::format("the model has no tokenizer ({} or {})", kTokenizerFile, kVocabularyFile));
}

}  // namespace moat
