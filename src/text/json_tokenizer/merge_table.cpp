#include "text/json_tokenizer/merge_table.h"

#include <charconv>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "text/json_tokenizer/pre_tokenizer.h"
#include "text/utf8.h"

namespace moat {
namespace {

using nlohmann::json;

// A byte-level vocabulary spells visible Latin-1 bytes as themselves, and the others in order from U+0100.
constexpr auto kByteOfCharacter = [] {
  std::array<int32_t, 256 + 68> bytes{};
  bytes.fill(kNone);
  for (int32_t byte = 0, spare = 256; byte < 256; ++byte) {
    const bool is_visible = (byte > 0x20 && byte < 0x7f) || (byte > 0xa0 && byte != 0xad);
    bytes[is_visible ? byte : spare++] = byte;
  }
  return bytes;
}();

std::optional<std::string> read_byte_level(std::string_view spelling) {
  std::string bytes;
  for (size_t next = 0; next < spelling.size();) {
    const char32_t c = read_code_point(spelling, next);
    if (c >= kByteOfCharacter.size() || kByteOfCharacter[c] == kNone) return std::nullopt;
    bytes += static_cast<char>(kByteOfCharacter[c]);
  }
  return bytes;
}

// As in <0x0A>.
std::optional<uint8_t> read_fallback_byte(std::string_view spelling) {
  uint8_t byte = 0;
  if (spelling.size() != 6 || !spelling.starts_with("<0x") || !spelling.ends_with('>')) return std::nullopt;
  if (std::from_chars(&spelling[3], &spelling[5], byte, 16).ptr != &spelling[5]) return std::nullopt;
  return byte;
}

std::string with_plain_spaces(std::string_view spelling) {
  std::string bytes;
  while (!spelling.empty()) {
    const bool is_space = spelling.starts_with(kSpaceMark);
    bytes += is_space ? ' ' : spelling[0];
    spelling.remove_prefix(is_space ? kSpaceMark.size() : 1);
  }
  return bytes;
}

// Older files join the two with a space. What is malformed reads as empty, which no token is.
std::pair<std::string_view, std::string_view> read_merge(const json& merge) {
  const auto text = [](const json& value) {
    return value.is_string() ? std::string_view(value.get_ref<const std::string&>()) : "";
  };
  if (merge.is_array() && merge.size() == 2) return {text(merge[0]), text(merge[1])};
  const size_t space = text(merge).find(' ');
  if (space == std::string_view::npos) return {};
  return {text(merge).substr(0, space), text(merge).substr(space + 1)};
}

uint64_t key_of(TokenId left, TokenId right) { return static_cast<uint64_t>(left) << 32 | right; }

void check_options(const JsonField& model, bool is_byte_level) {
  if (model["dropout"] && model.object().at("dropout") != 0) model["dropout"].fail("must be null");
  for (const std::string_view affix : {"continuing_subword_prefix", "end_of_word_suffix"}) {
    if (model[affix]) model[affix].require_equal("");
  }
  if (!is_byte_level && !model["byte_fallback"].boolean_or(false)) {
    model["byte_fallback"].fail("must be true, unless the pre-tokenizer is ByteLevel");
  }
}

}  // namespace

TokenId read_token_id(const JsonField& field, size_t tokens) {
  constexpr int64_t kMaxUnusedIds = 1 << 16;
  return static_cast<TokenId>(field.whole_number(static_cast<int64_t>(tokens) + kMaxUnusedIds));
}

MergeTable::MergeTable(const JsonField& model, bool is_byte_level, const std::vector<TokenId>& withheld)
    : is_byte_level_(is_byte_level), prefers_whole_pieces_(model["ignore_merges"].boolean_or(false)) {
  check_options(model, is_byte_level);
  const JsonField vocabulary = model["vocab"];
  const auto is_withheld = [&](TokenId id) { return std::ranges::binary_search(withheld, id); };
  byte_tokens_.fill(kNone);
  SpellingTable ids;
  for (const std::string& spelling : vocabulary.keys()) {
    const TokenId id = read_token_id(vocabulary[spelling], vocabulary.object().size());
    if (id >= size()) bytes_.resize(id + 1);
    if (spelling.empty() || !bytes_[id].empty()) vocabulary.fail(fmt::format("must spell the id {} once", id));
    ids.add(spelling, id);
    if (!is_withheld(id)) add_token(spelling, id);
  }
  // Without an unknown token to stand in, a byte that the vocabulary lacks is left out, as SmolLM2 was trained.
  if ((!is_byte_level || model["unk_token"]) && std::ranges::count(byte_tokens_, kNone) != 0) {
    vocabulary.fail("must have a token for each byte");
  }

  const json& merges = model["merges"].array();
  ranks_.reserve(merges.size());
  for (const json& merge : merges) {
    const auto [left, right] = read_merge(merge);
    const auto rank = static_cast<int32_t>(merged_tokens_.size());
    const auto left_id = ids.find(left), right_id = ids.find(right), merged = ids.find(std::string(left).append(right));
    require(left_id && right_id && merged, "model.merges[{}] must join two tokens into a third", rank);
    merged_tokens_.push_back(*merged);
    if (!is_withheld(*merged)) ranks_[key_of(*left_id, *right_id)] = rank;
  }
}

void MergeTable::add_token(const std::string& spelling, TokenId id) {
  if (is_byte_level_) {
    const std::optional<std::string> bytes = read_byte_level(spelling);
    bytes_[id] = bytes.value_or(spelling);
    if (bytes && bytes->size() == 1) byte_tokens_[static_cast<uint8_t>(bytes->front())] = id;
    if (bytes && prefers_whole_pieces_) pieces_.add(*bytes, id);
  } else if (const std::optional<uint8_t> byte = read_fallback_byte(spelling)) {
    bytes_[id] = std::string(1, static_cast<char>(*byte));
    byte_tokens_[*byte] = id;
  } else {
    bytes_[id] = with_plain_spaces(spelling);
    pieces_.add(spelling, id);
  }
}

void MergeTable::add_symbols(std::string_view piece, PairMerger& merger) const {
  for (size_t next = 0; next < piece.size();) {
    const size_t begin = next;
    read_code_point(piece, next);
    const std::string_view character = piece.substr(begin, next - begin);
    if (const auto token = is_byte_level_ ? std::nullopt : pieces_.find(character)) {
      merger.add_symbol(*token);
      continue;
    }
    for (const char byte : character) {
      if (const TokenId token = byte_tokens_[static_cast<uint8_t>(byte)]; token != kNone) merger.add_symbol(token);
    }
  }
}

void MergeTable::append_encoded(std::string_view piece, PairMerger& merger, std::vector<TokenId>& ids) const {
  if (const auto whole = prefers_whole_pieces_ ? pieces_.find(piece) : std::nullopt) return ids.push_back(*whole);
  add_symbols(piece, merger);
  const auto rank_of = [&](const PairMerger::Pair& pair) {
    const auto found = ranks_.find(key_of(pair.left, pair.right));
    return found == ranks_.end() ? kNone : found->second;
  };
  merger.append_merged(rank_of, [&](int32_t rank) { return merged_tokens_[rank]; }, ids);
}

}  // namespace moat
