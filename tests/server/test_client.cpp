#include "test_client.h"

#include <arpa/inet.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <utility>

#include "base/error.h"

namespace moat::test {

std::vector<std::string> Received::events() const {
  constexpr std::string_view kPrefix = "data: ";
  std::vector<std::string> found;
  for (size_t start = 0; start < body.size();) {
    const size_t end = body.find("\n\n", start);
    ensure(end != std::string::npos, "the last event is not ended");
    const std::string event = body.substr(start, end - start);
    ensure(event.find_first_of("\r\n") == std::string::npos, "an event has a line break");
    if (event.starts_with(kPrefix)) found.push_back(event.substr(kPrefix.size()));
    start = end + 2;
  }
  return found;
}

std::string Received::field(std::string_view name) const {
  const std::string start = fmt::format("\r\n{}: ", name);
  const size_t at = head.find(start);
  if (at == std::string::npos) return "";
  return head.substr(at + start.size(), head.find('\r', at + 1) - at - start.size());
}

Connection::Connection(uint16_t port) : socket_(::socket(AF_INET, SOCK_STREAM, 0)) {
  const timeval patience{.tv_sec = kPatience.count()};
  setsockopt(socket_, SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof(patience));
  const sockaddr_in address{.sin_family = AF_INET, .sin_port = htons(port), .sin_addr = {htonl(INADDR_LOOPBACK)}};
  ensure(connect(socket_, reinterpret_cast<const sockaddr*>(&address), sizeof(address)) == 0, "cannot connect");
}

void Connection::send(std::string_view bytes) const {
  ensure(::send(socket_, bytes.data(), bytes.size(), MSG_NOSIGNAL) == std::ssize(bytes), "cannot send");
}

void Connection::post(std::string_view path, std::string_view body) const { send(post_bytes(path, body)); }

Received Connection::receive() {
  constexpr std::string_view kLength = "Content-Length: ";
  Received received{.head = read_through("\r\n\r\n")};
  received.status = std::stoi(received.head.substr(received.head.find(' ')));
  if (const size_t at = received.head.find(kLength); at != std::string::npos) {
    received.body = read_exactly(std::stoul(received.head.substr(at + kLength.size())));
    return received;
  }
  for (size_t count = 1; count > 0;) {
    count = std::stoul(read_through("\r\n"), nullptr, 16);
    received.body += read_exactly(count);
    ensure(read_exactly(2) == "\r\n", "a chunk is not ended");
  }
  return received;
}

std::string Connection::read_through(std::string_view marker) {
  while (input_.find(marker) == std::string::npos) ensure(read_more(), "the server closed the connection");
  return read_exactly(input_.find(marker) + marker.size());
}

std::string Connection::read_to_end() {
  while (read_more()) {
  }
  return std::exchange(input_, {});
}

void Connection::close() {
  if (socket_ >= 0) ::close(std::exchange(socket_, -1));
}

bool Connection::read_more() {
  std::array<char, 64 * kKiB> bytes;
  const ssize_t count = recv(socket_, bytes.data(), bytes.size(), 0);
  ensure(count >= 0 || errno == ECONNRESET, "the server sent nothing");
  if (count > 0) input_.append(bytes.data(), count);
  return count > 0;
}

std::string Connection::read_exactly(size_t count) {
  while (input_.size() < count) ensure(read_more(), "the server closed the connection");
  std::string bytes = input_.substr(0, count);
  input_.erase(0, count);
  return bytes;
}

std::string post_bytes(std::string_view path, std::string_view body) {
  return fmt::format("POST {} HTTP/1.1\r\nHost: test\r\nContent-Length: {}\r\n\r\n{}", path, body.size(), body);
}

TestServer::TestServer(http::ListenOptions options, bool is_loaded, const TextModel& text, const ServiceOptions& more) {
  options.port = 0;
  server = std::make_unique<Server>(options, more);
  port = server->port();
  if (is_loaded) server->attach({.names = {"nano", "alias"}, .generator = engine, .text = text});
}

Received TestServer::ask(std::string_view request, std::string_view fields, std::string_view body) const {
  Connection connection(port);
  connection.send(fmt::format("{} HTTP/1.1\r\n{}Content-Length: {}\r\n\r\n{}", request, fields, body.size(), body));
  return connection.receive();
}

Received TestServer::get(std::string_view path) const {
  Connection connection(port);
  connection.send(fmt::format("GET {} HTTP/1.1\r\nHost: test\r\n\r\n", path));
  return connection.receive();
}

Received TestServer::post(std::string_view path, std::string_view body) const {
  Connection connection(port);
  connection.post(path, body);
  return connection.receive();
}

}  // namespace moat::test
