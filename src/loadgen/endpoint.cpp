#include "loadgen/endpoint.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <random>
#include <sstream>

#include "base/error.h"
#include "loadgen/json_reading.h"
#include "text/json.h"
#include "text/utf8.h"

namespace moat::loadgen {
namespace {

constexpr double kGetTimeoutSeconds = 30;
constexpr size_t kMaxDetailBytes = 300;
constexpr int32_t kSmallVocabulary = 30'000;  // for a server that does not give its own

std::string api_url_of(std::string url) {
  if (url.find("://") == std::string::npos) url.insert(0, "http://");
  require(url.starts_with("http://") || url.starts_with("https://"), "the server's URL must be http or https");
  require(url.find_first_of("@?#") == std::string::npos,
          "the server's URL may hold no user, password or query; give a key with --api-key");
  for (const std::string_view ending : {"/", "/chat/completions", "/completions"}) {
    if (url.ends_with(ending)) url.resize(url.size() - ending.size());
  }
  const bool has_path = url.find('/', url.find("://") + 3) != std::string::npos;
  return has_path ? url : url + "/v1";
}

// Null if it is malformed. SGLang writes Python's bare Infinity.
nlohmann::json parse_or_null(std::string text) {
  constexpr std::string_view kInfinity = "Infinity";
  for (size_t at = text.find(kInfinity); at != std::string::npos; at = text.find(kInfinity)) {
    text.replace(at, kInfinity.size(), "1e308");
  }
  try {
    return parse_json(text);
  } catch (const InputError&) {
    return nullptr;
  }
}

bool may_be_secret(std::string_view name, std::string_view value) {
  const auto holds = [&](std::string_view word) { return name.find(word) != std::string_view::npos; };
  return holds("key") || holds("secret") || holds("password") || holds("auth") || name.ends_with("_token") ||
         value.find('@') != std::string_view::npos;
}

}  // namespace

uint64_t fresh_salt() {
  std::random_device device;
  return uint64_t{device()} << 32 | device();
}

ServerMetrics parse_metrics(std::string_view page) {
  ServerMetrics metrics;
  std::istringstream lines{std::string(page)};
  for (std::string line; std::getline(lines, line);) {
    const size_t name_end = line.find_first_of("{ ");
    if (line.starts_with('#') || name_end == std::string::npos) continue;
    const size_t labels_end = line[name_end] == '{' ? line.rfind('}') : name_end;
    const size_t start = line.find_first_not_of("} ", labels_end);
    double value = NAN;
    if (start != std::string::npos) std::from_chars(&line[start], line.data() + line.size(), value);
    const size_t name_start = line.rfind(':', name_end) + 1;
    if (std::isfinite(value)) metrics[line.substr(name_start, name_end - name_start)] += value;
  }
  return metrics;
}

Endpoint::Endpoint(Transport& transport, ServerOptions options)
    : transport_(transport), options_(std::move(options)), api_url_(api_url_of(options_.url)) {
  root_url_ = api_url_.ends_with("/v1") ? api_url_.substr(0, api_url_.size() - 3) : api_url_;
  info_.url = api_url_;
  read_models();
  read_settings();
}

void Endpoint::read_models() {
  std::string body;
  const Failure failure = get(api_url_ + "/models", body);
  require(failure.kind != "http_401" && failure.kind != "http_403", "{} wants {}: set MOAT_API_KEY or --api-key ({})",
          api_url_, options_.api_key.empty() ? "a key" : "another key", describe(failure));
  require(failure.kind != "tls", "cannot trust {}; for a private certificate, give --ca-file ({})", api_url_,
          describe(failure));
  require(!failure || failure.kind == "http_404", "cannot use {}; check that the server is up ({})", api_url_,
          describe(failure));

  const nlohmann::json reply = parse_or_null(body);
  const nlohmann::json& models = member(reply, "data");
  info_.model = options_.model.empty() ? text_of(member(first_item(models), "id")) : options_.model;
  require(!info_.model.empty(), "{}/models lists no model; check the URL, or name one with --model", api_url_);
  for (const nlohmann::json& model : models) {
    if (text_of(member(model, "id")) != info_.model) continue;
    info_.engine = text_of(member(model, "owned_by"));
    info_.version = text_of(member(model, "version"));
    info_.device = text_of(member(model, "device"));
    info_.is_rehearsal = member(model, "rehearsal") == true;
    info_.max_context = count_of(member(model, "max_model_len"));
    info_.vocabulary = count_of(member(model, "vocab_size"));
  }
}

// vLLM has the first route. moat and SGLang have the second, which older versions of SGLang know as the third.
void Endpoint::read_settings() {
  for (const char* path : {"/version", "/server_info", "/get_server_info"}) {
    std::string body;
    if (!info_.settings.empty() || get(root_url_ + path, body)) continue;
    const nlohmann::json reply = parse_or_null(body);
    if (!reply.is_object()) continue;
    for (const auto& [name, value] : reply.items()) {
      if (value.is_structured() || value.is_null() || value.is_binary()) continue;
      const std::string text = value.is_string() ? std::string(text_of(value)) : value.dump();
      if (name == "version") {
        info_.version = text;
      } else if (!may_be_secret(name, text)) {
        info_.settings[name] = without_key(text);
      }
    }
  }
}

HttpRequest Endpoint::request(std::string_view path, std::string body) const {
  return {api_url_ + std::string(path), std::move(body), options_.timeout_seconds};
}

Failure Endpoint::exchange(HttpRequest request, std::function<void(std::string_view)> on_data) const {
  std::optional<Failure> end;
  transport_.start(std::move(request), {std::move(on_data), [&](const Failure& failure) { end = failure; }});
  try {
    while (!end) transport_.poll(HUGE_VAL);
  } catch (const Interrupted&) {
    transport_.abandon_all();
    throw;
  }
  return *end;
}

Failure Endpoint::get(const std::string& url, std::string& body) const {
  return exchange({url, "", kGetTimeoutSeconds}, [&](std::string_view data) { body += data; });
}

std::string Endpoint::post(std::string_view path, std::string body) const {
  std::string reply;
  const Failure failure = exchange(request(path, std::move(body)), [&](std::string_view data) { reply += data; });
  require(!failure, "{}{} failed ({})", api_url_, path, describe(failure));
  return reply;
}

ReplyStream Endpoint::stream(std::string_view path, std::string body) const {
  ReplyStream reply({.sent = transport_.now_seconds()});
  const Failure failure = exchange(request(path, std::move(body)),
                                   [&](std::string_view data) { reply.push(data, transport_.now_seconds()); });
  reply.finish(failure, transport_.now_seconds());
  return reply;
}

ServerMetrics Endpoint::metrics() const {
  std::string page;
  return get(root_url_ + "/metrics", page) ? ServerMetrics{} : parse_metrics(page);
}

Dialect Endpoint::find_dialect(int32_t longest_prompt_tokens) const {
  constexpr int32_t kProbeBytesPerToken = 8;
  constexpr int32_t kShortTokens = 16;
  constexpr int32_t kProbeOutputTokens = 4;
  Dialect dialect{.api = options_.api.value_or(info_.is_rehearsal ? Api::kTokenIds : Api::kChat),
                  .model = info_.model,
                  .temperature = options_.temperature,
                  .vocabulary = std::max(info_.vocabulary.value_or(kSmallVocabulary), 1),
                  .bytes_per_token = 1};  // so that the probes fit, whatever the tokenizer
  const auto probe = [&](int32_t tokens) {
    Dialogue dialogue(dialect, fresh_salt());
    dialogue.add_turn({.pieces = {{0, tokens}}});
    return stream(dialect.path(), dialogue.body(kProbeOutputTokens)).outcome();
  };
  Outcome shorter = probe(kShortTokens);
  if (shorter.failure.kind == "http_400" || shorter.failure.kind == "http_422") {
    dialect.has_extensions = false;
    shorter = probe(kShortTokens);
  }
  require(!shorter.failure, "a first request to {}{} failed; check --model and --api ({})", api_url_, dialect.path(),
          describe(shorter.failure));
  if (dialect.api == Api::kTokenIds) return dialect;

  const int32_t long_bytes = std::min(kProbeBytesPerToken * std::clamp(longest_prompt_tokens, 256, 2048),
                                      info_.max_context.value_or(8192) / 2);
  const Outcome longer = probe(long_bytes);
  dialect.bytes_per_token = Dialect{}.bytes_per_token;
  if (!longer.failure && longer.input_tokens > shorter.input_tokens && long_bytes > kShortTokens) {
    dialect.bytes_per_token =
        (long_bytes - kShortTokens) / static_cast<double>(longer.input_tokens - shorter.input_tokens);
    dialect.template_tokens =
        static_cast<int32_t>(shorter.input_tokens - std::llround(kShortTokens / dialect.bytes_per_token));
  }
  return dialect;
}

std::string Endpoint::without_key(std::string text) const {
  constexpr std::string_view kHidden = "***";
  const std::string& key = options_.api_key;
  for (size_t at = text.find(key); !key.empty() && at != std::string::npos; at = text.find(key, at + kHidden.size())) {
    text.replace(at, key.size(), kHidden);
  }
  return text;
}

std::string Endpoint::describe(const Failure& failure) const {
  const nlohmann::json body = parse_or_null(failure.detail);
  const std::string_view message = text_of(member(body.contains("error") ? member(body, "error") : body, "message"));
  std::string detail = without_key(message.empty() ? failure.detail : std::string(message)).substr(0, kMaxDetailBytes);
  std::ranges::replace_if(detail, [](unsigned char c) { return c < ' ' || c == 0x7f; }, ' ');
  return failure.kind + (detail.empty() ? "" : ": " + to_valid_utf8(detail));
}

}  // namespace moat::loadgen
