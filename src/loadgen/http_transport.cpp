#include <curl/curl.h>
#include <sys/epoll.h>
#include <sys/signalfd.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <csignal>
#include <ctime>
#include <unordered_map>

#include "base/error.h"
#include "base/process.h"
#include "loadgen/transport.h"

namespace moat::loadgen {
namespace {

constexpr size_t kMaxErrorBodyBytes = 4096;
constexpr long kConnectTimeoutMs = 30'000;
constexpr long kOk = 200;

double read_clock(clockid_t clock) {
  timespec time{};
  clock_gettime(clock, &time);
  return static_cast<double>(time.tv_sec) + 1e-9 * static_cast<double>(time.tv_nsec);
}

const char* failure_kind(CURLcode code) {
  switch (code) {
    case CURLE_COULDNT_CONNECT:
    case CURLE_COULDNT_RESOLVE_HOST:
    case CURLE_COULDNT_RESOLVE_PROXY:
    case CURLE_URL_MALFORMAT:
      return "connect";
    case CURLE_SSL_CONNECT_ERROR:
    case CURLE_PEER_FAILED_VERIFICATION:
    case CURLE_SSL_CACERT_BADFILE:
      return "tls";
    case CURLE_OPERATION_TIMEDOUT:
      return "timeout";
    default:
      return "disconnected";
  }
}

class Descriptor {
 public:
  explicit Descriptor(int value) : value_(value) { ensure(value >= 0, "cannot open a file descriptor"); }
  ~Descriptor() { close(value_); }
  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;

  int get() const { return value_; }

 private:
  int value_;
};

int open_stop_signals() {
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, SIGINT);
  sigaddset(&signals, SIGTERM);
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  return signalfd(-1, &signals, SFD_CLOEXEC);
}

struct Transfer {
  std::unique_ptr<CURL, decltype(&curl_easy_cleanup)> handle{curl_easy_init(), curl_easy_cleanup};
  HttpRequest request;
  HttpHandlers handlers;
  std::string error_body;
  std::array<char, CURL_ERROR_SIZE> error{};

  long status() const {
    long code = 0;
    curl_easy_getinfo(handle.get(), CURLINFO_RESPONSE_CODE, &code);
    return code;
  }

  Failure failure(CURLcode code) const {
    if (status() > kOk) return {fmt::format("http_{}", status()), error_body};
    if (code == CURLE_OK) return {};
    return {failure_kind(code), error[0] != 0 ? error.data() : curl_easy_strerror(code)};
  }

  static size_t receive(char* data, size_t /*one*/, size_t size, void* self) {
    auto& transfer = *static_cast<Transfer*>(self);
    if (transfer.status() == kOk) {
      transfer.handlers.on_data({data, size});
    } else {
      transfer.error_body.append(data, std::min(size, kMaxErrorBodyBytes - transfer.error_body.size()));
    }
    return size;
  }
};

// libcurl says which sockets to watch and epoll which are ready, so an event costs the same however many are open.
class HttpTransport final : public Transport {
 public:
  explicit HttpTransport(const ServerOptions& options) : ca_file_(options.ca_file) {
    std::signal(SIGPIPE, SIG_IGN);
    raise_file_limit();
    watch(signals_.get(), EPOLLIN);
    add_header("Content-Type: application/json");
    add_header("Expect:");  // or a long prompt would wait for a round trip
    if (!options.api_key.empty()) add_header("Authorization: Bearer " + options.api_key);
    curl_multi_setopt(multi_.get(), CURLMOPT_SOCKETFUNCTION, on_socket);
    curl_multi_setopt(multi_.get(), CURLMOPT_SOCKETDATA, this);
    curl_multi_setopt(multi_.get(), CURLMOPT_TIMERFUNCTION, on_timer);
    curl_multi_setopt(multi_.get(), CURLMOPT_TIMERDATA, this);
  }
  ~HttpTransport() override { HttpTransport::abandon_all(); }
  HttpTransport(const HttpTransport&) = delete;
  HttpTransport& operator=(const HttpTransport&) = delete;

  double now_seconds() const override { return read_clock(CLOCK_MONOTONIC); }
  double busy_seconds() const override { return read_clock(CLOCK_THREAD_CPUTIME_ID); }

  void start(HttpRequest request, HttpHandlers handlers) override {
    auto transfer = std::make_unique<Transfer>();
    transfer->request = std::move(request);
    transfer->handlers = std::move(handlers);
    CURL* handle = transfer->handle.get();
    ensure(handle != nullptr, "libcurl cannot make a request");
    const HttpRequest& sent = transfer->request;
    curl_easy_setopt(handle, CURLOPT_URL, sent.url.c_str());
    curl_easy_setopt(handle, CURLOPT_HTTP_VERSION, CURL_HTTP_VERSION_1_1);  // a connection for each user
    curl_easy_setopt(handle, CURLOPT_HTTPHEADER, headers_.get());
    curl_easy_setopt(handle, CURLOPT_NOSIGNAL, 1L);
    curl_easy_setopt(handle, CURLOPT_CONNECTTIMEOUT_MS, kConnectTimeoutMs);
    curl_easy_setopt(handle, CURLOPT_TIMEOUT_MS, static_cast<long>(std::ceil(1e3 * sent.timeout_seconds)));
    curl_easy_setopt(handle, CURLOPT_ERRORBUFFER, transfer->error.data());
    curl_easy_setopt(handle, CURLOPT_WRITEFUNCTION, Transfer::receive);
    curl_easy_setopt(handle, CURLOPT_WRITEDATA, transfer.get());
    if (!ca_file_.empty()) curl_easy_setopt(handle, CURLOPT_CAINFO, ca_file_.c_str());
    if (!sent.body.empty()) {
      curl_easy_setopt(handle, CURLOPT_POSTFIELDSIZE_LARGE, static_cast<curl_off_t>(sent.body.size()));
      curl_easy_setopt(handle, CURLOPT_POSTFIELDS, sent.body.data());
    }
    transfers_.emplace(handle, std::move(transfer));
    curl_multi_add_handle(multi_.get(), handle);
    act(CURL_SOCKET_TIMEOUT, 0);  // sends it now, which is when its clock starts
  }

  void poll(double until_seconds) override {
    if (end_transfers()) return;
    const double wait_ms = std::ceil(1e3 * (std::min(until_seconds, timer_seconds_) - now_seconds()));
    std::array<epoll_event, 256> events{};
    const int count =
        epoll_wait(epoll_.get(), events.data(), events.size(), static_cast<int>(std::clamp(wait_ms, 0.0, 1e3)));
    for (int i = 0; i < count; ++i) {
      const int socket = events[i].data.fd;
      const uint32_t ready = events[i].events;
      if (socket == signals_.get()) throw Interrupted();
      act(socket, ((ready & (EPOLLIN | EPOLLHUP)) != 0 ? CURL_CSELECT_IN : 0) |
                      ((ready & EPOLLOUT) != 0 ? CURL_CSELECT_OUT : 0) |
                      ((ready & EPOLLERR) != 0 ? CURL_CSELECT_ERR : 0));
    }
    if (now_seconds() >= timer_seconds_) act(CURL_SOCKET_TIMEOUT, 0);
    end_transfers();
  }

  void abandon_all() override {
    for (const auto& [handle, transfer] : transfers_) curl_multi_remove_handle(multi_.get(), handle);
    transfers_.clear();
  }

 private:
  void add_header(const std::string& line) { headers_.reset(curl_slist_append(headers_.release(), line.c_str())); }

  void watch(int socket, uint32_t wanted) {
    epoll_event event{.events = wanted, .data = {.fd = socket}};
    if (epoll_ctl(epoll_.get(), EPOLL_CTL_MOD, socket, &event) != 0)
      epoll_ctl(epoll_.get(), EPOLL_CTL_ADD, socket, &event);
  }

  void act(curl_socket_t socket, int ready) {
    int running = 0;
    curl_multi_socket_action(multi_.get(), socket, ready, &running);
  }

  bool end_transfers() {
    bool any = false;
    int left = 0;
    while (const CURLMsg* message = curl_multi_info_read(multi_.get(), &left)) {
      const auto transfer = std::move(transfers_.extract(message->easy_handle).mapped());
      const Failure failure = transfer->failure(message->data.result);
      curl_multi_remove_handle(multi_.get(), transfer->handle.get());
      transfer->handlers.on_end(failure);
      any = true;
    }
    return any;
  }

  static int on_socket(CURL* /*handle*/, curl_socket_t socket, int what, void* self, void* /*data*/) {
    auto& transport = *static_cast<HttpTransport*>(self);
    if (what == CURL_POLL_REMOVE) {
      epoll_ctl(transport.epoll_.get(), EPOLL_CTL_DEL, socket, nullptr);
    } else {
      transport.watch(socket, ((what & CURL_POLL_IN) != 0 ? uint32_t{EPOLLIN} : 0) |
                                  ((what & CURL_POLL_OUT) != 0 ? uint32_t{EPOLLOUT} : 0));
    }
    return 0;
  }

  static int on_timer(CURLM* /*multi*/, long milliseconds, void* self) {
    auto& transport = *static_cast<HttpTransport*>(self);
    transport.timer_seconds_ =
        milliseconds < 0 ? HUGE_VAL : transport.now_seconds() + 1e-3 * static_cast<double>(milliseconds);
    return 0;
  }

  std::string ca_file_;
  double timer_seconds_ = HUGE_VAL;
  Descriptor signals_{open_stop_signals()};
  Descriptor epoll_{epoll_create1(EPOLL_CLOEXEC)};
  std::unique_ptr<curl_slist, decltype(&curl_slist_free_all)> headers_{nullptr, curl_slist_free_all};
  std::unique_ptr<CURLM, decltype(&curl_multi_cleanup)> multi_{curl_multi_init(), curl_multi_cleanup};
  std::unordered_map<CURL*, std::unique_ptr<Transfer>> transfers_;
};

}  // namespace

std::unique_ptr<Transport> make_http_transport(const ServerOptions& options) {
  require(std::ranges::all_of(options.api_key, [](char c) { return c > ' ' && c <= '~'; }),
          "the API key has a space, a line break or a character outside ASCII");
  ensure(curl_global_init(CURL_GLOBAL_DEFAULT) == CURLE_OK, "libcurl cannot start");
  return std::make_unique<HttpTransport>(options);
}

}  // namespace moat::loadgen
