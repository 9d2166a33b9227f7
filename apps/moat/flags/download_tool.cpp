#include <iostream>
#include <memory>

#include "base/error.h"
#include "flags/tool.h"
#include "hub/names.h"
#include "hub/snapshot.h"
#include "hub/verify.h"
#include "text/utf8.h"

namespace moat {
namespace {

constexpr const char* kExamples = R"(Examples:
  moat download HuggingFaceTB/SmolLM2-135M-Instruct       # prints its folder in the Hugging Face cache
  moat download moonshotai/Kimi-K3 --no-weights           # enough for --rehearse
  moat download /models/Kimi-K3                           # verifies a folder
  moat download /models/Kimi-K3 --against moonshotai/Kimi-K3

An interrupted download goes on where it stopped. HF_HOME, HF_TOKEN, HF_ENDPOINT and HF_HUB_OFFLINE apply.)";

struct DownloadOptions {
  HubOptions hub;
  bool has_weights = true;
  std::string against;
};

std::vector<Flag> download_flags(DownloadOptions& options) {
  return {
      {"--no-weights", nullptr, "Fetch only the config and the tokenizer",
       [&](const FlagValue&) { options.has_weights = false; }},
      {"--against", "NAME", "Verify a folder with the checksums of this model on the hub",
       [&](const FlagValue& value) {
         if (!hub::is_model_name(value.text())) value.expect("a name on the hub, as in OWNER/NAME");
         options.against = value.text();
       }},
  };
}

int verify(const std::string& folder, const DownloadOptions& options) {
  require(options.has_weights, "--no-weights applies only to fetching, but {} is a folder", folder);
  require(options.hub.revision.empty() || !options.against.empty(), "with a folder, --revision needs --against NAME");
  const hub::Settings settings = hub::read_settings(options.hub.cache);
  std::optional<hub::Listing> listing;
  if (!options.against.empty()) {
    listing = hub::Snapshot(settings, options.against, options.hub.revision).listing();
    require(listing.has_value(), "the checksums of {} are not cached, and the hub did not give them", options.against);
  }
  return hub::verify_folder(folder, listing ? &*listing : nullptr, settings.draws_bar, std::cout) ? 0 : 1;
}

int fetch(const std::string& name, const DownloadOptions& options) {
  require(hub::is_model_name(name), "{} is neither a folder nor a name on the hub, as in OWNER/NAME",
          quoted_excerpt(name));
  require(options.against.empty(), "--against verifies a folder, but there is none at {}", name);
  const hub::Snapshot snapshot(hub::read_settings(options.hub.cache), name, options.hub.revision);
  snapshot.fetch_small_files();
  if (options.has_weights) snapshot.fetch_weights();
  std::cout << snapshot.folder().string() << '\n';
  return 0;
}

}  // namespace

Tool download_tool() {
  const auto options = std::make_shared<DownloadOptions>();
  return {.name = "download",
          .summary = "Fetch a model from the Hugging Face hub, or verify a folder",
          .examples = kExamples,
          .words_name = "NAME_OR_FOLDER",
          .groups = {{"Hub", hub_flags(options->hub)}, {"Download", download_flags(*options)}},
          .run = [options](const std::vector<std::string>& words) {
            require(words.size() == 1, "give one model's name or folder; see 'moat download --help'");
            std::error_code absent;
            return std::filesystem::is_directory(words[0], absent) ? verify(words[0], *options)
                                                                   : fetch(words[0], *options);
          }};
}

}  // namespace moat
