#include "hub/client.h"

#include <algorithm>
#include <condition_variable>
#include <mutex>

#include "base/error.h"
#include "base/log.h"
#include "checkpoint/json_fields.h"
#include "hub/http.h"
#include "hub/names.h"
#include "text/utf8.h"

namespace moat::hub {
namespace {

constexpr int kPageAttempts = 3;
constexpr int kFileAttempts = 7;  // in a row that bring nothing, which takes half a minute
constexpr size_t kMaxPageBytes = size_t{16} << 20;
constexpr int kMaxPages = 1000;

bool may_pass(const HttpReply& reply) {
  return reply.status < 400 || reply.status == 408 || reply.status == 429 || reply.status >= 500;
}

void pause(int failures, const HttpReply& reply, const std::stop_token& stop) {
  using namespace std::chrono_literals;
  const std::chrono::milliseconds wait = std::max<std::chrono::milliseconds>(
      250ms * (1 << failures), std::chrono::seconds(std::min<int64_t>(reply.retry_after_seconds, 300)));
  std::mutex mutex;
  std::unique_lock lock(mutex);
  std::condition_variable_any().wait_for(lock, stop, wait, [] { return false; });
}

InputError explain(const HttpReply& reply, const std::string& subject, const Settings& settings) {
  const auto error = [&](std::string_view remedy) {
    return InputError("cannot get {} from {}: {}; {}", subject, settings.endpoint, reply.failure, remedy);
  };
  if (may_pass(reply)) return error("check the network and HF_ENDPOINT, and try again");
  if (reply.error_code == "RevisionNotFound") return error("check the revision");
  if (reply.error_code == "GatedRepo") return error("accept the model's terms on its page, and set HF_TOKEN");
  // To a stranger, the hub answers alike for a private model and for none.
  return error(settings.token.empty() ? "check the name, and set HF_TOKEN if the model is private"
                                      : "check the name, and that the token gives access to it");
}

// Only the query of the next page's link is used: a mirror may name the hub behind it, which must not get the token.
std::string next_query(const std::string& link) {
  const size_t end = link.rfind('>', link.find(R"(rel="next")"));
  if (link.find(R"(rel="next")") == std::string::npos || end == std::string::npos) return "";
  const size_t start = link.find('?', link.rfind('<', end));
  return start < end ? link.substr(start, end - start) : "";
}

}  // namespace

Client::Client(Settings settings, std::string model) : settings_(std::move(settings)), model_(std::move(model)) {}

Client::Page Client::get_page(const std::string& route, const std::string& subject, int attempts) const {
  for (int failures = 1;; ++failures) {
    std::string body;
    const auto append = [&](std::string_view data) {
      require(body.append(data).size() <= kMaxPageBytes, "{} sent too long an answer about {}; check HF_ENDPOINT",
              settings_.endpoint, subject);
    };
    const HttpReply reply = http_get(settings_, {.route = fmt::format("/api/models/{}/{}", model_, route),
                                                 .timeout_seconds = settings_.metadata_timeout_seconds,
                                                 .on_data = append});
    if (reply.failure.empty()) return {std::move(body), reply.link};
    if (failures == attempts || !may_pass(reply)) throw explain(reply, subject, settings_);
    pause(failures, reply, {});
  }
}

std::string Client::resolve(const std::string& revision, bool retries) const {
  const std::string subject = fmt::format("{} at {}", model_, quoted_excerpt(revision));
  const Page page = get_page("revision/" + url_escaped(revision), subject, retries ? kPageAttempts : 1);
  std::string commit;
  try {
    commit = JsonFields::parse(page.body, "the answer").text("sha");
  } catch (const InputError& error) {
    log::debug("{}", error.what());
  }
  require(is_sha1(commit), "{} named no commit for {}; check HF_ENDPOINT and any proxy", settings_.endpoint, subject);
  return commit;
}

Listing Client::list(const std::string& commit) const {
  const std::string subject = fmt::format("the list of files of {} at {}", model_, commit);
  Listing listing;
  std::string query = "?recursive=true&expand=false";
  for (int pages = 0; !query.empty(); ++pages) {
    require(pages < kMaxPages, "{} has over {} pages", subject, kMaxPages);
    const Page page = get_page(fmt::format("tree/{}{}", commit, query), subject, kPageAttempts);
    try {
      read_listing_page(page.body, listing);
    } catch (const InputError& error) {
      throw InputError("cannot use {}: {}", subject, error.what());
    }
    query = next_query(page.link);
  }
  return listing;
}

void Client::download(const std::string& commit, const std::string& path, int64_t offset,
                      const std::function<void(std::string_view)>& on_data, const std::stop_token& stop) const {
  for (int failures = 1;; ++failures) {
    const auto pass_on = [&](std::string_view data) {
      on_data(data);
      offset += std::ssize(data);
      failures = 1;
    };
    const HttpReply reply =
        http_get(settings_, {.route = fmt::format("/{}/resolve/{}/{}", model_, commit, url_escaped(path)),
                             .offset = offset,
                             .timeout_seconds = settings_.download_timeout_seconds,
                             .on_data = pass_on,
                             .stop = stop});
    if (reply.failure.empty()) return;
    if (failures == kFileAttempts || !may_pass(reply) || stop.stop_requested()) {
      throw explain(reply, fmt::format("{} of {}", path, model_), settings_);
    }
    log::info("Trying {} again from byte {}: {}", path, offset, reply.failure);
    pause(failures, reply, stop);
  }
}

}  // namespace moat::hub
