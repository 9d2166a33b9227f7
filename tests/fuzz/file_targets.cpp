#include <array>
#include <cmath>

#include "base/error.h"
#include "checkpoint/safetensors.h"
#include "checkpoint/shard_index.h"
#include "engine/memory_plan.h"
#include "flags/command_line.h"
#include "fuzz/targets.h"
#include "hub/listing.h"
#include "support/files.h"
#include "text/jinja/json.h"
#include "text/jinja/template.h"
#include "text/text_model.h"
#include "text/utf8.h"

namespace moat::fuzz {
namespace {

namespace fs = std::filesystem;

// Holds copies of some of a model's files, beside one that each run writes anew.
class Folder {
 public:
  explicit Folder(const fs::path& model = {}, std::initializer_list<const char*> copies = {}) {
    for (const char* name : copies) fs::copy_file(model / name, folder_.path() / name);
  }

  const fs::path& with(const char* name, std::string_view content) const {
    fs::remove(folder_.path() / name);  // some file systems flush a file that is written over
    test::write_file(folder_.path() / name, content);
    return folder_.path();
  }

 private:
  test::TemporaryFolder folder_;
};

// A bare header gets its length and some data, so that a change to it is not refused for its length alone.
void read_safetensors(std::string_view input) {
  static const Folder folder;
  std::string file(input);
  if (const uint64_t length = input.size(); input.starts_with('{')) {
    file = std::string(reinterpret_cast<const char*>(&length), sizeof(length)) + file + std::string(64, '\xfb');
  }
  const Checkpoint checkpoint(folder.with("model.safetensors", file));
  for (const char* name : {"a", "b", "c", "d"}) {
    if (!checkpoint.has(name)) continue;
    const StoredTensor& tensor = checkpoint.tensor(name);
    if (tensor.type == StoredType::kOther || tensor.type == StoredType::kU8) continue;
    double values = 1;
    for (const int64_t size : tensor.shape) values *= static_cast<double>(size);
    ensure(values * static_cast<double>(value_bytes(tensor.type)) == static_cast<double>(tensor.data.size()),
           "the shape of {} does not match its data", name);
    for (int64_t i = 0; i < std::llround(values); ++i) tensor.value(i);
  }
}

void read_shard_index(std::string_view input) {
  static const Folder folder;
  const fs::path& path = folder.with("index.json", input);
  for (const std::string& name : read_shard_names(path / "index.json")) {
    ensure((path / name).lexically_normal().parent_path() == path && name.find('\0') == std::string::npos,
           "a shard is outside its folder");
  }
}

// As far as the last step before memory is taken.
void plan(const EngineOptions& options) {
  constexpr int64_t kBytes = 288 * kGiB;
  const Deployment deployment = read_deployment(options);
  const Capacity capacity =
      fit_capacity(deployment, options, {.is_gpu = true, .total_bytes = kBytes, .free_bytes = kBytes});
  const int64_t bytes = measure_memory(deployment, capacity).total();
  ensure(bytes > 0 && bytes <= kBytes && capacity.max_context > 0, "a plan of {} bytes was accepted", bytes);
}

void read_model_config(std::string_view input) {
  static const Folder folder;
  plan({.model_path = folder.with("config.json", input), .tp_size = 1 + static_cast<int32_t>(input.size() % 4 == 0)});
}

void read_draft_config(std::string_view input) {
  static const Folder folder;
  plan({.model_path = test::kNanoPath,
        .speculation = {.algorithm = SpeculativeAlgorithm::kDspark, .draft_path = folder.with("config.json", input)}});
}

void use_tokenizer(const fs::path& folder) {
  const TextModel model = load_text_model(folder);
  require(model.tokenizer != nullptr, "{}", model.why_no_tokenizer);
  const std::string_view text = " ab  abc\n12 <s> <|open|><|im_end|> é\xff東京's";
  for (const std::vector<TokenId>& ids : {model.tokenizer->encode(text), model.tokenizer->encode_with_controls(text)}) {
    for (const TokenId id : ids) ensure(id >= 0 && id < model.tokenizer->vocab_size(), "{} is not a token", id);
    ensure(is_valid_utf8(model.tokenizer->decode(ids)), "decoded text is not UTF-8");
  }
  if (model.chat_format) model.chat_format->render({.messages = {{.content = {std::string(text)}}}});
}

void read_tiktoken(std::string_view input) {
  static const Folder folder(test::kNanoPath, {"tokenizer_config.json"});
  use_tokenizer(folder.with("tiktoken.model", input));
}

void read_tokenizer_config(std::string_view input) {
  static const Folder kimi(test::kNanoPath, {"tiktoken.model"});
  static const Folder other("tests/fuzz/chat-model", {"tokenizer.json"});
  use_tokenizer(
      (input.find("chat_template") == std::string_view::npos ? kimi : other).with("tokenizer_config.json", input));
}

void read_tokenizer_json(std::string_view input) {
  static const Folder folder;
  use_tokenizer(folder.with("tokenizer.json", input));
}

void render_template(std::string_view input) {
  static const jinja::Value variables = jinja::from_json(R"({"add_generation_prompt": true, "x": -1.5, "n": 3,
      "messages": [{"role": "system", "content": " é <a> "}, {"role": "user", "content": "a,b\nc"},
                   {"role": "assistant", "content": null, "tool_calls": [{"function": {"name": "f", "arguments": {"k": [1]}}}]}],
      "tools": [{"type": "function", "function": {"name": "f"}}]})")
                                            .value();
  const SourcedText text = jinja::Template(input).render(variables.dict());
  ensure(!is_valid_utf8(input) || is_valid_utf8(text.bytes()), "a template wrote what is not UTF-8");
}

void read_config_file(std::string_view input) {
  static const Folder folder;
  parse_command_line({"serve", "--config", folder.with("moat.yaml", input) / "moat.yaml"});
}

void read_hub_listing(std::string_view input) {
  hub::Listing listing;
  if (input.starts_with('{')) {
    listing = hub::read_stored_listing(input);
  } else {
    hub::read_listing_page(input, listing);
  }
  for (const auto& [path, file] : listing) {
    for (const std::string& name : {path, file.checksum()}) {
      ensure((fs::path("/cache") / name).lexically_normal().string().starts_with("/cache/"), "a path leaves the cache");
    }
  }
  const std::string stored = hub::stored_listing(listing);
  ensure(hub::stored_listing(hub::read_stored_listing(stored)) == stored, "a listing changes when it is stored");
}

}  // namespace

std::span<const Target> file_targets() {
  static constexpr auto kTargets = std::to_array<Target>({{"safetensors", read_safetensors},
                                                          {"shard_index", read_shard_index},
                                                          {"model_config", read_model_config},
                                                          {"draft_config", read_draft_config},
                                                          {"tiktoken", read_tiktoken},
                                                          {"tokenizer_config", read_tokenizer_config},
                                                          {"tokenizer_json", read_tokenizer_json},
                                                          {"template", render_template},
                                                          {"config_file", read_config_file},
                                                          {"hub_listing", read_hub_listing}});
  return kTargets;
}

}  // namespace moat::fuzz
