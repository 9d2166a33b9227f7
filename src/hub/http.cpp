#include "hub/http.h"

#include <curl/curl.h>

#include <algorithm>
#include <array>
#include <memory>

#include "base/error.h"
#include "text/utf8.h"

namespace moat::hub {
namespace {

constexpr long kOk = 200;
constexpr long kPartial = 206;
constexpr long kMaxRedirects = 10;
constexpr long kBufferBytes = 512L * 1024;

struct Transfer {
  const HttpGet& request;
  std::unique_ptr<CURL, decltype(&curl_easy_cleanup)> handle{curl_easy_init(), curl_easy_cleanup};
  int64_t received_bytes = 0;
  std::exception_ptr thrown;  // it cannot pass through libcurl

  template <typename T>
  void set(CURLoption option, T value) {
    const CURLcode code = curl_easy_setopt(handle.get(), option, value);
    ensure(code == CURLE_OK, "libcurl refused option {}: {}", static_cast<int>(option), curl_easy_strerror(code));
  }

  template <typename T>
  T get(CURLINFO what) const {
    T value{};
    curl_easy_getinfo(handle.get(), what, &value);
    return value;
  }

  std::string header(const char* name) const {
    curl_header* found = nullptr;
    return curl_easy_header(handle.get(), name, 0, CURLH_HEADER, -1, &found) == CURLHE_OK ? found->value : "";
  }

  static size_t receive(char* data, size_t /*one*/, size_t size, void* self) {
    auto& transfer = *static_cast<Transfer*>(self);
    const auto status = transfer.get<long>(CURLINFO_RESPONSE_CODE);
    if (status != kOk && status != kPartial) return 0;
    const int64_t unwanted = status == kOk ? transfer.request.offset - transfer.received_bytes : 0;
    transfer.received_bytes += static_cast<int64_t>(size);
    if (unwanted >= static_cast<int64_t>(size)) return size;
    try {
      transfer.request.on_data(std::string_view(data, size).substr(std::max<int64_t>(unwanted, 0)));
    } catch (...) {
      transfer.thrown = std::current_exception();
      return 0;
    }
    return size;
  }

  static int is_stopped(void* self, curl_off_t, curl_off_t, curl_off_t, curl_off_t) {
    return static_cast<Transfer*>(self)->request.stop.stop_requested() ? 1 : 0;
  }
};

}  // namespace

HttpReply http_get(const Settings& settings, const HttpGet& request) {
  std::array<char, CURL_ERROR_SIZE> error{};
  Transfer transfer{request};
  transfer.set(CURLOPT_URL, (settings.endpoint + request.route).c_str());
  transfer.set(CURLOPT_USERAGENT, "moat");
  transfer.set(CURLOPT_NOSIGNAL, 1L);
  transfer.set(CURLOPT_ERRORBUFFER, error.data());
  transfer.set(CURLOPT_FOLLOWLOCATION, 1L);
  transfer.set(CURLOPT_MAXREDIRS, kMaxRedirects);
  transfer.set(CURLOPT_REDIR_PROTOCOLS_STR, settings.endpoint.starts_with("https") ? "https" : "http,https");
  if (!settings.token.empty()) {
    transfer.set(CURLOPT_HTTPAUTH, CURLAUTH_BEARER);
    transfer.set(CURLOPT_XOAUTH2_BEARER, settings.token.c_str());
  }
  if (!settings.certificates.empty()) transfer.set(CURLOPT_CAINFO, settings.certificates.c_str());
  if (request.offset > 0) transfer.set(CURLOPT_RANGE, fmt::format("{}-", request.offset).c_str());
  transfer.set(CURLOPT_CONNECTTIMEOUT, long{request.timeout_seconds});
  transfer.set(CURLOPT_LOW_SPEED_TIME, long{request.timeout_seconds});
  transfer.set(CURLOPT_LOW_SPEED_LIMIT, 1L);
  transfer.set(CURLOPT_BUFFERSIZE, kBufferBytes);
  transfer.set(CURLOPT_WRITEFUNCTION, &Transfer::receive);
  transfer.set(CURLOPT_WRITEDATA, &transfer);
  transfer.set(CURLOPT_XFERINFOFUNCTION, &Transfer::is_stopped);
  transfer.set(CURLOPT_XFERINFODATA, &transfer);
  transfer.set(CURLOPT_NOPROGRESS, 0L);

  const CURLcode code = curl_easy_perform(transfer.handle.get());
  if (transfer.thrown) std::rethrow_exception(transfer.thrown);
  HttpReply reply{.status = transfer.get<long>(CURLINFO_RESPONSE_CODE),
                  .error_code = transfer.header("X-Error-Code"),
                  .link = transfer.header("Link"),
                  .retry_after_seconds = transfer.get<curl_off_t>(CURLINFO_RETRY_AFTER)};
  if (code != CURLE_OK && reply.status < 400) {
    reply.failure = error[0] != 0 ? error.data() : curl_easy_strerror(code);
  } else if (reply.status != kOk && reply.status != kPartial) {
    const std::string message = transfer.header("X-Error-Message");
    reply.failure = fmt::format("status {}{}", reply.status, message.empty() ? "" : ", " + quoted_excerpt(message));
  }
  return reply;
}

std::string url_escaped(std::string_view text) {
  const std::unique_ptr<char, decltype(&curl_free)> escaped(
      curl_easy_escape(nullptr, text.data(), static_cast<int>(text.size())), curl_free);
  return escaped.get();
}

}  // namespace moat::hub
