#include "text/byte_pair_encoder.h"

#include <algorithm>
#include <array>
#include <bit>
#include <charconv>
#include <cstring>

#include "base/error.h"
#include "base/random.h"

namespace moat {
namespace {

constexpr auto kBase64Values = [] {
  constexpr std::string_view kDigits = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
  std::array<int32_t, 256> values{};
  values.fill(kNone);
  for (int32_t i = 0; i < 64; ++i) values[static_cast<uint8_t>(kDigits[i])] = i;
  return values;
}();

bool append_base64_decoded(std::string_view text, std::string& bytes) {
  if (text.size() % 4 != 0) return false;
  text = text.substr(0, text.find_last_not_of('=') + 1);
  uint32_t bits = 0;
  int bit_count = 0;
  for (const char digit : text) {
    const int32_t value = kBase64Values[static_cast<uint8_t>(digit)];
    if (value == kNone) return false;
    bits = (bits << 6) | value;
    bit_count += 6;
    if (bit_count < 8) continue;
    bit_count -= 8;
    bytes += static_cast<char>(bits >> bit_count);
  }
  return text.size() >= 2;
}

bool spells(std::string_view text, size_t number) {
  size_t value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  return error == std::errc() && end == text.data() + text.size() && value == number;
}

template <typename Word>
uint64_t load(std::string_view bytes, size_t offset = 0) {
  Word word;
  std::memcpy(&word, &bytes[offset], sizeof(word));
  return word;
}

// With the size, this identifies a token of up to 8 bytes. Overlapping loads avoid a loop.
uint64_t head_of(std::string_view token) {
  if (token.size() >= 8) return load<uint64_t>(token);
  if (token.size() >= 4) return load<uint32_t>(token) << 32 | load<uint32_t>(token, token.size() - 4);
  if (token.size() >= 2) return load<uint16_t>(token) << 16 | load<uint16_t>(token, token.size() - 2);
  return load<uint8_t>(token);
}

}  // namespace

BytePairEncoder BytePairEncoder::from_tiktoken(std::string_view lines) {
  std::string bytes;
  std::vector<size_t> offsets = {0};
  while (!lines.empty()) {
    std::string_view line = lines.substr(0, lines.find('\n'));
    lines.remove_prefix(std::min(line.size() + 1, lines.size()));
    if (line.ends_with('\r')) line.remove_suffix(1);
    if (line.empty()) continue;
    const size_t rank = offsets.size() - 1;
    const size_t space = line.find(' ');
    require(space != std::string_view::npos && append_base64_decoded(line.substr(0, space), bytes) &&
                spells(line.substr(space + 1), rank),
            "line {} is not a token in base64 followed by the rank {}", rank + 1, rank);
    offsets.push_back(bytes.size());
  }
  return {std::move(bytes), std::move(offsets)};
}

BytePairEncoder::BytePairEncoder(std::string bytes, std::vector<size_t> offsets)
    : bytes_(std::move(bytes)),
      offsets_(std::move(offsets)),
      slots_(std::bit_ceil(offsets_.size() * 3 / 2 + 1)),
      byte_tokens_(1 << 8, kNone),
      pair_tokens_(1 << 16, kNone) {
  for (TokenId id = 0; id < size(); ++id) {
    const std::string_view token = bytes_of(id);
    Slot& slot = slots_[slot_of(token)];
    require(slot.id == kNone, "tokens {} and {} are the same", slot.id, id);
    slot = {.head = head_of(token), .size = static_cast<uint32_t>(token.size()), .id = id};
    if (token.size() == 1) byte_tokens_[load<uint8_t>(token)] = id;
    if (token.size() == 2) pair_tokens_[load<uint16_t>(token)] = id;
  }
  for (int byte = 0; byte < 256; ++byte) require(byte_tokens_[byte] != kNone, "the byte {} has no token", byte);
}

size_t BytePairEncoder::slot_of(std::string_view token) const {
  const uint64_t head = head_of(token);
  const bool is_long = token.size() > sizeof(head);
  const uint64_t tail = is_long ? load<uint64_t>(token, token.size() - sizeof(head)) : 0;
  const size_t mask = slots_.size() - 1;
  for (size_t index = random_bits(head, tail + token.size()) & mask;; index = (index + 1) & mask) {
    const Slot& slot = slots_[index];
    if (slot.id == kNone) return index;
    if (slot.head == head && slot.size == token.size() && (!is_long || bytes_of(slot.id) == token)) return index;
  }
}

TokenId BytePairEncoder::find(std::string_view token) const {
  if (token.size() == 1) return byte_tokens_[load<uint8_t>(token)];
  if (token.size() == 2) return pair_tokens_[load<uint16_t>(token)];
  return slots_[slot_of(token)].id;
}

void BytePairEncoder::append_encoded(std::string_view piece, PairMerger& merger, std::vector<TokenId>& ids) const {
  if (piece.empty()) return;
  if (const TokenId whole = find(piece); whole != kNone) return ids.push_back(whole);

  for (const char byte : piece) merger.add_symbol(byte_tokens_[static_cast<uint8_t>(byte)]);
  const auto rank_of = [&](const PairMerger::Pair& pair) {
    return find(piece.substr(pair.begin, pair.end - pair.begin));
  };
  merger.append_merged(rank_of, std::identity(), ids);
}

}  // namespace moat
