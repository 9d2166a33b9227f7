#include "engine/messages.h"

#include <cstring>
#include <tuple>
#include <variant>

#include "base/error.h"

namespace moat {
namespace {

// A message starts with its type's place in this list.
template <typename T>
std::byte tag_of() {
  using Any = std::variant<StepPlan, StepMasks, StepResult, Capacity, Transfer, TransferResult>;
  return static_cast<std::byte>(Any(std::in_place_type<T>).index());
}

// Structured bindings must name every field, so a new one cannot be left out.
template <typename T>
auto fields_of(T& value) {
  using Plain = std::remove_const_t<T>;
  if constexpr (std::is_same_v<Plain, StepPlan>) {
    auto& [sequences, stepping_rows, runs_draft, tokens, pages, setups, biases, draft_ahead, awaits_masks] = value;
    return std::tie(sequences, stepping_rows, runs_draft, tokens, pages, setups, biases, draft_ahead, awaits_masks);
  } else if constexpr (std::is_same_v<Plain, StepMasks>) {
    auto& [mask_of_draw, words] = value;
    return std::tie(mask_of_draw, words);
  } else if constexpr (std::is_same_v<Plain, StepResult>) {
    auto& [outcomes, scores, prompt_scores, survival, seconds, next_proposals, next_confidence] = value;
    return std::tie(outcomes, scores, prompt_scores, survival, seconds, next_proposals, next_confidence);
  } else if constexpr (std::is_same_v<Plain, Transfer>) {
    auto& [id, route, source_pages, target_pages, source_state, target_state, salt, tokens, after_steps] = value;
    return std::tie(id, route, source_pages, target_pages, source_state, target_state, salt, tokens, after_steps);
  } else {
    return std::tie(value);
  }
}

template <typename T>
void write(Message& message, const T& value) {
  static_assert(std::is_trivially_copyable_v<T>);
  const auto bytes = std::as_bytes(std::span(&value, 1));
  message.insert(message.end(), bytes.begin(), bytes.end());
}

template <typename T>
void write(Message& message, const std::vector<T>& values) {
  static_assert(std::is_trivially_copyable_v<T>);
  write(message, values.size());
  const auto bytes = std::as_bytes(std::span(values));
  message.insert(message.end(), bytes.begin(), bytes.end());
}

void take(std::span<const std::byte>& rest, std::span<std::byte> target) {
  ensure(target.size() <= rest.size(), "a message from another rank is cut short; do all ranks run the same binary?");
  if (!target.empty()) std::memcpy(target.data(), rest.data(), target.size());
  rest = rest.subspan(target.size());
}

template <typename T>
void read(std::span<const std::byte>& rest, T& value) {
  take(rest, std::as_writable_bytes(std::span(&value, 1)));
}

template <typename T>
void read(std::span<const std::byte>& rest, std::vector<T>& values) {
  size_t count = 0;
  read(rest, count);
  values.resize(std::min(count, rest.size()));
  take(rest, std::as_writable_bytes(std::span(values)));
}

}  // namespace

template <typename T>
Message encode(const T& value) {
  Message message = {tag_of<T>()};
  std::apply([&](const auto&... fields) { (write(message, fields), ...); }, fields_of(value));
  return message;
}

template <typename T>
bool holds(const Message& message) {
  return !message.empty() && message.front() == tag_of<T>();
}

template <typename T>
T decode(const Message& message) {
  ensure(holds<T>(message), "a message from another rank is of the wrong type; do all ranks run the same binary?");
  T value;
  std::span<const std::byte> rest = std::span(message).subspan(1);
  std::apply([&](auto&... fields) { (read(rest, fields), ...); }, fields_of(value));
  ensure(rest.empty(), "a message from another rank is too long; do all ranks run the same binary?");
  return value;
}

template Message encode(const StepPlan&);
template Message encode(const StepMasks&);
template Message encode(const StepResult&);
template Message encode(const Capacity&);
template Message encode(const Transfer&);
template Message encode(const TransferResult&);
template StepPlan decode(const Message&);
template StepMasks decode(const Message&);
template StepResult decode(const Message&);
template Capacity decode(const Message&);
template Transfer decode(const Message&);
template TransferResult decode(const Message&);
template bool holds<StepMasks>(const Message&);
template bool holds<Transfer>(const Message&);
template bool holds<TransferResult>(const Message&);

}  // namespace moat
