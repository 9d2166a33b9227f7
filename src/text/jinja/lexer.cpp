#include "text/jinja/lexer.h"

#include <algorithm>
#include <charconv>

#include "base/error.h"
#include "text/unicode.h"
#include "text/utf8.h"

namespace moat::jinja {
namespace {

using Kind = Token::Kind;

bool is_digit(char32_t c) { return c >= '0' && c <= '9'; }
bool is_name_character(char32_t c) { return is_digit(c) || c == '_' || ((c | 0x20) >= 'a' && (c | 0x20) <= 'z'); }

std::string with_plain_line_ends(std::string_view source) {
  std::string text;
  for (size_t i = 0; i < source.size(); ++i) {
    if (source.substr(i, 2) != "\r\n") text += source[i] == '\r' ? '\n' : source[i];
  }
  if (text.ends_with('\n')) text.pop_back();
  return text;
}

class Lexer {
 public:
  explicit Lexer(std::string_view source) : rest_(source) {}

  std::vector<Token> run() {
    while (!rest_.empty()) {
      read_text();
      if (!rest_.empty()) read_tag();
    }
    add(Kind::kEnd, "");
    return std::move(tokens_);
  }

 private:
  std::string_view take(size_t size) {
    const std::string_view taken = rest_.substr(0, size);
    rest_.remove_prefix(taken.size());
    line_ += static_cast<int>(std::ranges::count(taken, '\n'));
    if (!taken.empty()) starts_line_ = taken.back() == '\n';
    return taken;
  }

  bool skip(std::string_view text) { return rest_.starts_with(text) && !take(text.size()).empty(); }
  void skip_space() { take(size_of_leading(rest_, is_python_space)); }
  char peek(size_t offset = 0) const { return offset < rest_.size() ? rest_[offset] : '\0'; }
  void add(Kind kind, std::string_view text) { tokens_.push_back({kind, std::string(text), line_}); }
  [[noreturn]] void fail(std::string_view complaint) const { throw InputError("line {}: {}", line_, complaint); }

  void read_text() {
    size_t size = rest_.find('{');
    while (size != std::string_view::npos && peek(size + 1) != '{' && peek(size + 1) != '%' && peek(size + 1) != '#') {
      size = rest_.find('{', size + 1);
    }
    const bool started_line = starts_line_;
    std::string_view text = take(size);
    const size_t last_line = text.rfind('\n') + 1;
    const size_t visible = size_before_trailing(text, is_python_space);
    if (peek(2) == '-') {
      text = text.substr(0, visible);
    } else if (!rest_.empty() && peek(1) != '{' && peek(2) != '+' && visible <= last_line &&
               (last_line > 0 || started_line)) {
      text = text.substr(0, last_line);
    }
    if (!text.empty()) add(Kind::kText, text);
  }

  void read_tag() {
    const char type = take(2)[1];
    if (!skip("-")) skip("+");
    if (type == '#') {
      size_t end = rest_.find("#}");
      if (end == std::string_view::npos) fail("a comment is not closed");
      if (end > 0 && (rest_[end - 1] == '-' || rest_[end - 1] == '+')) --end;
      take(end);
      skip_close("#}");
      return;
    }
    add(type == '{' ? Kind::kOutput : Kind::kStatement, "");
    open_braces_ = 0;
    for (skip_space(); open_braces_ > 0 || !skip_close(type == '{' ? "}}" : "%}"); skip_space()) read_token();
    add(Kind::kClose, "");
  }

  bool skip_close(std::string_view close) {
    const char sign = peek() == '-' || peek() == '+' ? peek() : '\0';
    if (!rest_.substr(sign == '\0' ? 0 : 1).starts_with(close)) return false;
    take(sign == '\0' ? 2 : 3);
    if (sign == '-') skip_space();
    if (sign == '\0' && close != "}}") skip("\n");
    return true;
  }

  void read_token() {
    if (rest_.empty()) fail("a tag is not closed");
    if (peek() == '"' || peek() == '\'') return read_string();
    if (is_digit(peek())) return read_number();
    if (const size_t size = size_of_leading(rest_, is_name_character)) return add(Kind::kName, take(size));
    for (const std::string_view symbol : {"==", "!=", "<=", ">=", "//"}) {
      if (skip(symbol)) return add(Kind::kSymbol, symbol);
    }
    if (std::string_view("+-*/%~<>=()[]{}.,:|").find(peek()) == std::string_view::npos) {
      fail(fmt::format("{} is not understood", quoted_excerpt(rest_)));
    }
    if (peek() == '{') ++open_braces_;
    if (peek() == '}') --open_braces_;
    add(Kind::kSymbol, take(1));
  }

  void read_number() {
    size_t size = size_of_leading(rest_, is_digit);
    const bool is_index = tokens_.back().kind == Kind::kSymbol && tokens_.back().text == ".";
    if (!is_index && peek(size) == '.' && is_digit(peek(size + 1))) {
      size += 1 + size_of_leading(rest_.substr(size + 1), is_digit);
    }
    add(Kind::kNumber, take(size));
  }

  void read_string() {
    const std::string_view quote = take(1);
    std::string text;
    while (!skip(quote)) {
      if (rest_.empty()) fail("a string is not closed");
      if (skip("\\")) {
        read_escape(text);
      } else {
        text += take(1);
      }
    }
    add(Kind::kString, text);
  }

  void read_escape(std::string& text) {
    constexpr std::string_view kLetters = "abfnrtv\\'\"";
    constexpr std::string_view kMeanings = "\a\b\f\n\r\t\v\\'\"";
    const char letter = peek();
    if (const size_t index = kLetters.find(letter); index != std::string_view::npos) {
      take(1);
      text += kMeanings[index];
    } else if (letter == 'x' || letter == 'u' || letter == 'U') {
      const size_t size = letter == 'x' ? 2 : letter == 'u' ? 4 : 8;
      const std::string_view digits = take(1 + size).substr(1);
      uint32_t c = 0;
      const char* const end = std::from_chars(digits.data(), digits.data() + digits.size(), c, 16).ptr;
      if (static_cast<size_t>(end - digits.data()) != size || c > 0x10ffff || (c >= 0xd800 && c <= 0xdfff)) {
        fail("an escape does not name a character");
      }
      append_code_point(c, text);
    } else if (is_digit(letter)) {
      fail("octal escapes are not supported");
    } else if (!skip("\n")) {
      text += '\\';
    }
  }

  std::string_view rest_;
  std::vector<Token> tokens_;
  int line_ = 1;
  int open_braces_ = 0;
  bool starts_line_ = true;
};

}  // namespace

std::vector<Token> tokenize(std::string_view source) {
  require(is_valid_utf8(source), "it is not valid UTF-8");
  return Lexer(with_plain_line_ends(source)).run();
}

}  // namespace moat::jinja
