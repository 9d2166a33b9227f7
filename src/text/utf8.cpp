#include "text/utf8.h"

#include <fmt/core.h>

#include <utility>

namespace moat {
namespace {

constexpr std::string_view kReplacement = "\xef\xbf\xbd";

struct Sequence {
  enum class Kind { kValid, kInvalid, kIncomplete };

  Kind kind;
  size_t size;
};

// The ranges of the second byte rule out overlong forms, surrogates and values past U+10FFFF.
Sequence first_sequence(std::string_view bytes) {
  const auto lead = static_cast<uint8_t>(bytes[0]);
  if (lead < 0xc2 || lead > 0xf4) return {lead < 0x80 ? Sequence::Kind::kValid : Sequence::Kind::kInvalid, 1};
  const size_t size = lead < 0xe0 ? 2 : lead < 0xf0 ? 3 : 4;
  uint8_t low = lead == 0xe0 ? 0xa0 : lead == 0xf0 ? 0x90 : 0x80;
  uint8_t high = lead == 0xed ? 0x9f : lead == 0xf4 ? 0x8f : 0xbf;
  for (size_t i = 1; i < size; ++i, low = 0x80, high = 0xbf) {
    if (i == bytes.size()) return {Sequence::Kind::kIncomplete, i};
    const auto byte = static_cast<uint8_t>(bytes[i]);
    if (byte < low || byte > high) return {Sequence::Kind::kInvalid, i};
  }
  return {Sequence::Kind::kValid, size};
}

size_t valid_prefix_size(std::string_view bytes) {
  size_t size = 0;
  while (size < bytes.size()) {
    if (static_cast<uint8_t>(bytes[size]) < 0x80) {
      ++size;
      continue;
    }
    const Sequence sequence = first_sequence(bytes.substr(size));
    if (sequence.kind != Sequence::Kind::kValid) break;
    size += sequence.size;
  }
  return size;
}

}  // namespace

std::string Utf8Decoder::push(std::string_view bytes) {
  const std::string pending = std::exchange(tail_, {}).append(bytes);
  std::string_view rest = pending;
  std::string text;
  while (true) {
    const size_t valid = valid_prefix_size(rest);
    text += rest.substr(0, valid);
    rest.remove_prefix(valid);
    if (rest.empty()) return text;
    const Sequence sequence = first_sequence(rest);
    if (sequence.kind == Sequence::Kind::kIncomplete) {
      tail_ = rest;
      return text;
    }
    text += kReplacement;
    rest.remove_prefix(sequence.size);
  }
}

std::string Utf8Decoder::finish() { return std::string(std::exchange(tail_, {}).empty() ? "" : kReplacement); }

bool is_valid_utf8(std::string_view bytes) { return valid_prefix_size(bytes) == bytes.size(); }

std::string to_valid_utf8(std::string_view bytes) {
  Utf8Decoder decoder;
  std::string text = decoder.push(bytes);
  text += decoder.finish();
  return text;
}

std::string quoted_excerpt(std::string_view text) {
  constexpr size_t kMaxBytes = 64;
  const bool is_cut = text.size() > kMaxBytes;
  std::string excerpt;
  for (const char c : is_cut ? Utf8Decoder().push(text.substr(0, kMaxBytes)) : to_valid_utf8(text)) {
    const auto byte = static_cast<uint8_t>(c);
    excerpt += byte < 0x20 || byte == 0x7f ? fmt::format("\\x{:02x}", byte) : std::string(1, c);
  }
  return fmt::format("'{}{}'", excerpt, is_cut ? "..." : "");
}

}  // namespace moat
