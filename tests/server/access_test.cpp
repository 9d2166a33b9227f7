#include <gtest/gtest.h>

#include "flags/command_line.h"
#include "server/http/address.h"
#include "support/files.h"
#include "test_client.h"

namespace moat::test {
namespace {

constexpr const char* kTokenize = "POST /tokenize";
constexpr const char* kPrompt = R"({"prompt":"a"})";

// As the server lists them, so that a new route cannot be left out.
std::vector<std::string> all_paths() {
  const std::string message = TestServer().get("/nowhere").body;
  std::vector<std::string> paths;
  for (size_t at = message.find("are /") + 3; message[at] == ' '; ++at) {
    const size_t end = message.find_first_of(",\"", at);
    paths.push_back(message.substr(at + 1, end - at - 1));
    at = end;
  }
  return paths;
}

TEST(Keys, GuardEveryRouteButHealthAndThePagesFiles) {
  const TestServer test = server_with({.access = {.client_keys = {"secret"}}});
  std::vector<std::string> paths = all_paths();
  ASSERT_GE(paths.size(), 14U);
  paths.insert(paths.end(),
               {"/nowhere", "/health/", "/health/../metrics", "//metrics", "/%6detrics", "/metrics?/health"});
  for (const std::string& path : paths) {
    if (path == "/health" || path == "/" || path.starts_with("/page/")) {
      EXPECT_EQ(test.get(path).status, 200) << path;
      continue;
    }
    for (const char* method : {"GET ", "POST ", "OPTIONS ", "DELETE "}) {
      const Received received = test.ask(method + path, "", kPrompt);
      EXPECT_EQ(received.status, 401) << method << path;
      EXPECT_EQ(received.field("WWW-Authenticate"), "Bearer");
    }
  }
  EXPECT_EQ(test.engine->requests(), 0U);
}

TEST(Keys, ComeInEitherFieldAndMustMatchWhole) {
  const TestServer test = server_with({.access = {.client_keys = {"secret", "other"}}});
  for (const char* fields : {"Authorization: Bearer secret\r\n", "authorization: bearer  other \r\n",
                             "X-Api-Key: secret\r\n", "Authorization: Bearer no\r\nx-api-key: other\r\n"}) {
    EXPECT_EQ(test.ask(kTokenize, fields, kPrompt).status, 200) << fields;
  }
  for (const char* value : {"", "Bearer", "Bearer ", "secret", "Basic secret", "Bearer secre", "Bearer secrets",
                            "Bearer secretsecret", "Bearer Secret", "Bearer secret other", "Bearersecret"}) {
    const Received received = test.ask(kTokenize, fmt::format("Authorization: {}\r\nx-api-key:\r\n", value), kPrompt);
    EXPECT_EQ(received.status, 401) << value;
    EXPECT_EQ(received.body.find("secre"), std::string::npos);
  }
}

TEST(Keys, AreCheckedBeforeTheBodyIsReadAndOnEachRequest) {
  const TestServer test = server_with({.access = {.client_keys = {"secret"}}});
  Connection connection(test.port);
  connection.send("GET /version HTTP/1.1\r\nx-api-key: secret\r\n\r\n");
  EXPECT_EQ(connection.receive().status, 200);
  // The unread body must not be taken for the next request.
  connection.send("POST /tokenize HTTP/1.1\r\nExpect: 100-continue\r\nContent-Length: 9999\r\n\r\n");
  connection.send("GET /health HTTP/1.1\r\n\r\n");
  EXPECT_EQ(connection.receive().status, 401);
  EXPECT_EQ(connection.read_to_end(), "");
}

TEST(Keys, AnAdminKeyKeepsClientsFromSteering) {
  const TestServer test = server_with({.access = {.client_keys = {"client"}, .operator_key = "admin"}});
  const TestServer open = server_with({.access = {.operator_key = "admin"}});
  for (const char* request :
       {"GET /requests", "POST /abort_request", "POST /flush_cache", "GET /flush_cache", "POST /reset_prefix_cache"}) {
    EXPECT_EQ(test.ask(request, "x-api-key: client\r\n").status, 403) << request;
    EXPECT_EQ(open.ask(request, "").status, 401) << request;
  }
  EXPECT_EQ(test.ask("GET /requests", "x-api-key: admin\r\n").status, 200);
  EXPECT_EQ(test.ask(kTokenize, "x-api-key: admin\r\n", kPrompt).status, 200);
  EXPECT_EQ(open.ask(kTokenize, "", kPrompt).status, 200);
}

TEST(Keys, AFileHoldsOneOnEachLineAndNoSourceMayBeEmpty) {
  const TemporaryFolder folder;
  const auto read = [&](std::string_view content, std::vector<std::string> keys = {}) -> std::string {
    write_file(folder.path() / "keys", content);
    AccessOptions access;
    try {
      read_keys({.keys = std::move(keys), .file = folder.path() / "keys"}, access);
    } catch (const InputError& error) {
      return error.what();
    }
    std::string all;
    for (const std::string& key : access.client_keys) all += key + ";";
    return all;
  };
  EXPECT_EQ(read("\xef\xbb\xbf# the team\r\n\r\n one \r\ntwo", {"zero"}), "zero;one;two;");
  EXPECT_TRUE(read("# none\n\n", {"zero"}).find("holds no key") != std::string::npos);
  EXPECT_TRUE(read("one\nhunter 2\n").starts_with("line 2 of --api-key-file must be"));
  EXPECT_TRUE(read("one", {""}).starts_with("--api-key is empty"));
}

TEST(Keys, StayOutOfTheSettings) {
  const CommandLine line =
      parse_command_line({"serve", "m", "--api-key", "k1", "--api-key=k2", "--admin-api-key=k3", "--api-key-file=k4"});
  EXPECT_EQ(line.serve.keys.keys, (std::vector<std::string>{"k1", "k2"}));
  for (const auto& [name, value] : line.settings) EXPECT_EQ(name, "version");
}

TEST(Origins, AForeignPageCannotUseALoopbackServer) {
  const TestServer test;
  for (const char* fields : {
           "Host: localhost:8119\r\nOrigin: http://other.example\r\nContent-Type: text/plain\r\n",  // a form
           "Host: localhost:8119\r\nOrigin: http://localhost:3000\r\n",
           "Host: localhost:8119\r\nOrigin: null\r\n",
           "Host: localhost:8119\r\nSec-Fetch-Site: cross-site\r\n",  // an image
           "Host: localhost:8119\r\nSec-Fetch-Site: same-site\r\n",
           "Host: other.example:8119\r\nOrigin: http://other.example:8119\r\n",  // a domain pointed at 127.0.0.1
           "Host: 127.0.0.1.example\r\nOrigin: http://127.0.0.1.example\r\n",
       }) {
    for (const char* request : {"POST /v1/completions", "OPTIONS /v1/completions", "GET /flush_cache"}) {
      const Received received = test.ask(request, fields, kPrompt);
      EXPECT_EQ(received.status, 403) << request << fields;
      EXPECT_EQ(received.head.find("Access-Control"), std::string::npos);
    }
  }
  EXPECT_EQ(test.engine->requests(), 0U);
}

TEST(Origins, TheServersOwnPageCan) {
  const TestServer test;
  for (const char* fields : {"Host: localhost:8119\r\nOrigin: http://localhost:8119\r\n",
                             "Host: [::1]:8119\r\nOrigin: http://[::1]:8119\r\n", "Sec-Fetch-Site: none\r\n",
                             "Host: 127.0.0.1\r\nOrigin: https://proxy.example\r\nSec-Fetch-Site: same-origin\r\n"}) {
    EXPECT_EQ(test.ask(kTokenize, fields, kPrompt).status, 200) << fields;
  }
  const TestServer keyed = server_with({.access = {.client_keys = {"k"}}});
  EXPECT_EQ(keyed.ask(kTokenize, "Host: box:1\r\nOrigin: http://box:1\r\nx-api-key: k\r\n", kPrompt).status, 200);
}

TEST(Origins, AnAllowedOneMayAskAheadButStillNeedsTheKey) {
  const TestServer test = server_with({.access = {.client_keys = {"k"}, .allowed_origins = {"https://app.example"}}});
  const std::string allowed = "Origin: https://app.example\r\nSec-Fetch-Site: cross-site\r\n";
  const Received preflight = test.ask("OPTIONS /tokenize", allowed);
  EXPECT_EQ(preflight.status, 200);
  EXPECT_TRUE(preflight.field("Access-Control-Allow-Headers").starts_with("Authorization"));
  for (const auto& [key, status] : {std::pair{"k", 200}, {"no", 401}}) {
    const Received received = test.ask(kTokenize, fmt::format("{}x-api-key: {}\r\n", allowed, key), kPrompt);
    EXPECT_EQ(received.status, status);
    EXPECT_EQ(received.field("Access-Control-Allow-Origin"), "https://app.example");
  }
  EXPECT_EQ(test.ask(kTokenize, "Origin: https://app.example.org\r\nx-api-key: k\r\n", kPrompt).status, 403);
}

TEST(Origins, TheFlagTakesAListOrVllmsJson) {
  const auto read = [](const char* text) {
    return parse_command_line({"serve", "m", "--allowed-origins", text}).serve.service.access.allowed_origins;
  };
  const std::vector<std::string> both = {"http://a:1", "http://[::1]"};
  EXPECT_EQ(read("http://A:1/,http://[::1]"), both);
  EXPECT_EQ(read(R"(["http://a:1", "http://[::1]"])"), both);
  EXPECT_EQ(read(R"(["*"])"), std::vector<std::string>{"*"});
  for (const char* text : {"", "a.example", "http://a/path", "http://*.example"}) EXPECT_THROW(read(text), InputError);
}

TEST(Addresses, OnlyThisMachinesAreLoopback) {
  for (const char* host : {"127.0.0.1", "127.9.9.9", "::1", "localhost"}) EXPECT_TRUE(http::is_loopback(host)) << host;
  for (const char* host : {"0.0.0.0", "::", "10.0.0.1", "127.example", "localhost.example", ""}) {
    EXPECT_FALSE(http::is_loopback(host)) << host;
  }
}

}  // namespace
}  // namespace moat::test
