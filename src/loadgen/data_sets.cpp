#include <algorithm>
#include <map>
#include <sstream>

#include "base/error.h"
#include "loadgen/json_file.h"
#include "loadgen/json_reading.h"
#include "loadgen/workload.h"

namespace moat::loadgen {
namespace {

constexpr int32_t kMooncakeBlockTokens = 512;
constexpr int32_t kFreshOpeningTokens = 8;

bool is_from_user(const nlohmann::json& message) {
  const std::string_view from = text_of(member(message, "from"));
  return from != "gpt" && from != "assistant" && from != "chatgpt" && from != "system";
}

Session read_conversation(const nlohmann::json& messages, uint64_t index, int32_t max_turns) {
  Session session;
  auto message = std::ranges::find_if(messages, is_from_user);
  for (; messages.end() - message >= 2 && std::ssize(session.turns) < max_turns; message += 2) {
    const std::string prompt(text_of(member(message[0], "value")));
    const std::string answer(text_of(member(message[1], "value")));
    if (prompt.empty() || answer.empty()) break;
    Turn turn{.model_answer = answer};
    // Or a second run would find the whole prompt cached.
    if (session.turns.empty()) turn.pieces = {{index, kFreshOpeningTokens}, {.text = "\n\n"}};
    turn.pieces.push_back({.text = prompt});
    session.turns.push_back(std::move(turn));
  }
  return session;
}

Session read_trace_line(const nlohmann::json& line, const std::string& place) {
  const nlohmann::json& timestamp = member(line, "timestamp");
  const nlohmann::json& ids = member(line, "hash_ids");
  int32_t tokens_left = count_of(member(line, "input_length")).value_or(0);
  const std::optional<int32_t> output_tokens = count_of(member(line, "output_length"));
  require(timestamp.is_number() && tokens_left > 0 && output_tokens && ids.is_array(),
          "{} needs a timestamp, an input_length above 0, an output_length and hash_ids", place);
  require(std::ssize(ids) >= ceil_div(int64_t{tokens_left}, kMooncakeBlockTokens),
          "{} has {} hash_ids for {} tokens, but needs one for each {}", place, ids.size(), tokens_left,
          kMooncakeBlockTokens);
  Turn turn{.output_tokens = std::max(*output_tokens, 1)};
  for (auto id = ids.begin(); tokens_left > 0; ++id, tokens_left -= kMooncakeBlockTokens) {
    require(id->is_number_integer(), "{} has a hash id that is not an integer", place);
    turn.pieces.push_back({id->get<uint64_t>(), std::min(tokens_left, kMooncakeBlockTokens)});
  }
  return {{std::move(turn)}, timestamp.get<double>() / 1e3};
}

}  // namespace

std::vector<Session> read_sharegpt(const std::filesystem::path& file, int32_t max_turns) {
  const nlohmann::json entries = parse_json_at(read_text_file(file), file.string());
  std::vector<Session> sessions;
  for (const nlohmann::json& entry : entries) {
    const nlohmann::json& messages = member(entry, "conversations");
    if (!messages.is_array()) continue;
    Session session = read_conversation(messages, sessions.size(), max_turns);
    if (!session.turns.empty()) sessions.push_back(std::move(session));
  }
  require(!sessions.empty(),
          "{} has no prompt with an answer; ShareGPT is a list of objects whose \"conversations\" hold each \"value\"",
          file.string());
  return sessions;
}

std::vector<Session> read_mooncake(const std::filesystem::path& file) {
  std::istringstream lines(read_text_file(file));
  std::multimap<double, Session> by_time;  // keeps the order of those with one time
  std::string line;
  for (int number = 1; std::getline(lines, line); ++number) {
    if (line.find_first_not_of(" \t\r") == std::string::npos) continue;
    const std::string place = fmt::format("{}, line {}", file.string(), number);
    Session session = read_trace_line(parse_json_at(line, place), place);
    const double seconds = session.arrival_seconds;
    by_time.emplace(seconds, std::move(session));
  }
  require(!by_time.empty(), "{} holds no request", file.string());
  std::vector<Session> sessions;
  for (auto& [seconds, session] : by_time)
    sessions.push_back({std::move(session.turns), seconds - by_time.begin()->first});
  return sessions;
}

}  // namespace moat::loadgen
