#include "hub/settings.h"

#include <pwd.h>
#include <unistd.h>

#include <algorithm>
#include <charconv>
#include <fstream>
#include <optional>

#include "base/error.h"
#include "text/utf8.h"

namespace moat::hub {
namespace {

namespace fs = std::filesystem;

constexpr int kDefaultTimeoutSeconds = 10;
constexpr int64_t kMaxTimeoutSeconds = 86400;  // libcurl refuses the very long ones that people set to mean "never"

// The first of them that is set and not empty.
std::optional<std::string> variable(std::initializer_list<const char*> names) {
  for (const char* name : names) {
    if (const char* value = std::getenv(name); value != nullptr && *value != 0) return value;
  }
  return std::nullopt;
}

bool is_on(std::initializer_list<const char*> names) {
  std::string value = variable(names).value_or("");
  for (char& letter : value) letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  return value == "1" || value == "on" || value == "yes" || value == "true";
}

fs::path user_home() {
  if (const auto home = variable({"HOME"})) return *home;
  const passwd* user = getpwuid(getuid());
  require(user != nullptr, "this user has no home folder for the Hugging Face cache; set HF_HOME");
  return user->pw_dir;
}

std::optional<fs::path> path_variable(std::initializer_list<const char*> names) {
  const std::optional<std::string> value = variable(names);
  if (!value) return std::nullopt;
  return value->starts_with("~/") ? user_home() / value->substr(2) : fs::path(*value);
}

fs::path hub_home() {
  if (const auto home = path_variable({"HF_HOME"})) return *home;
  if (const auto caches = path_variable({"XDG_CACHE_HOME"})) return *caches / "huggingface";
  return user_home() / ".cache" / "huggingface";
}

int timeout_seconds(const char* name) {
  const std::string text = variable({name}).value_or("0");
  int64_t seconds = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), seconds);
  require(error == std::errc{} && end == text.data() + text.size() && seconds >= 0,
          "{} must be a whole number of seconds, not {}", name, quoted_excerpt(text));
  return seconds == 0 ? kDefaultTimeoutSeconds : static_cast<int>(std::min(seconds, kMaxTimeoutSeconds));
}

std::string read_token(const fs::path& home) {
  if (is_on({"HF_HUB_DISABLE_IMPLICIT_TOKEN"})) return "";
  std::string token = variable({"HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"}).value_or("");
  if (token.empty()) {
    std::ifstream file(path_variable({"HF_TOKEN_PATH"}).value_or(home / "token"));
    std::getline(file, token, '\0');
  }
  constexpr const char* kBlanks = " \t\r\n";
  token.erase(token.find_last_not_of(kBlanks) + 1).erase(0, token.find_first_not_of(kBlanks));
  require(std::ranges::all_of(token, [](char letter) { return letter > ' ' && letter <= '~'; }),
          "the Hugging Face token holds a space or another character that no token has; check HF_TOKEN, or else the "
          "token file");
  return token;
}

std::string read_endpoint() {
  std::string endpoint = variable({"HF_ENDPOINT"}).value_or("https://huggingface.co");
  endpoint.erase(endpoint.find_last_not_of('/') + 1);
  require(endpoint.starts_with("https://") || endpoint.starts_with("http://"),
          "HF_ENDPOINT must start with https:// or http://");
  return endpoint;
}

}  // namespace

Settings read_settings(const fs::path& cache) {
  const fs::path home = hub_home();
  const fs::path usual_cache = path_variable({"HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"}).value_or(home / "hub");
  return {.endpoint = read_endpoint(),
          .cache = fs::absolute(cache.empty() ? usual_cache : cache),
          .token = read_token(home),
          .certificates = variable({"SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"}).value_or(""),
          .is_offline = is_on({"HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"}),
          .draws_bar = isatty(STDERR_FILENO) != 0 && !is_on({"HF_HUB_DISABLE_PROGRESS_BARS"}),
          .metadata_timeout_seconds = timeout_seconds("HF_HUB_ETAG_TIMEOUT"),
          .download_timeout_seconds = timeout_seconds("HF_HUB_DOWNLOAD_TIMEOUT")};
}

}  // namespace moat::hub
