#include "text/jinja/parser.h"

#include <algorithm>
#include <charconv>

#include "base/error.h"
#include "text/utf8.h"

namespace moat::jinja {
namespace {

using Kind = Node::Kind;
using Words = std::initializer_list<std::string_view>;

constexpr int kMaxHeight = 200;
constexpr int kMaxNesting = 48;

class Parser {
 public:
  explicit Parser(std::span<const Token> tokens) : rest_(tokens) {}

  Node whole() {
    Node root = block({});
    expect(Token::Kind::kEnd, "the end");
    return root;
  }

 private:
  const Token& peek(size_t offset = 0) const { return rest_[std::min(offset, rest_.size() - 1)]; }

  const Token& take() {
    const Token& token = peek();
    if (rest_.size() > 1) rest_ = rest_.subspan(1);
    return token;
  }

  // Keywords and symbols.
  bool sees(Words words, size_t offset = 0) const {
    const Token& token = peek(offset);
    return (token.kind == Token::Kind::kName || token.kind == Token::Kind::kSymbol) &&
           std::ranges::find(words, token.text) != words.end();
  }

  bool skip(std::string_view word) { return sees({word}) && !take().text.empty(); }

  [[noreturn]] void fail(std::string_view complaint) const { throw InputError("line {}: {}", peek().line, complaint); }

  [[noreturn]] void fail_wanting(std::string_view wanted) const {
    fail(fmt::format("{} is needed{}", wanted, peek().text.empty() ? "" : " before " + quoted_excerpt(peek().text)));
  }

  const std::string& expect(Token::Kind kind, std::string_view wanted) {
    if (peek().kind != kind) fail_wanting(wanted);
    return take().text;
  }

  void expect(std::string_view word) {
    if (!skip(word)) fail_wanting(quoted_excerpt(word));
  }

  const std::string& name() { return expect(Token::Kind::kName, "a name"); }
  void close_tag() { expect(Token::Kind::kClose, "the end of the tag"); }

  Node node(Kind kind, std::string name = {}) const {
    return {.kind = kind, .name = std::move(name), .line = peek().line};
  }
  Node literal(Value value) const { return {.literal = std::move(value), .line = peek().line}; }
  Node string(std::string_view text) const { return literal(Value::string(text, Source::kTemplate)); }

  void adopt(Node& parent, Node&& child) const {
    parent.height = std::max(parent.height, child.height + 1);
    if (parent.height > kMaxHeight) fail("an expression is too long");
    parent.children.push_back(std::move(child));
  }

  // Puts a new node in the place of `child`, which becomes its first.
  void wrap(Node& child, Kind kind, std::string name = {}) const {
    Node parent = node(kind, std::move(name));
    adopt(parent, std::move(child));
    child = std::move(parent);
  }

  // Every cycle of the grammar passes through here.
  template <typename Parse>
  Node nested(const Parse& parse) {
    if (++nesting_ > kMaxNesting) fail("the template is nested too deeply");
    Node result = parse();
    --nesting_;
    return result;
  }

  // Reads items and commas, and then `close`.
  template <typename ReadItem>
  void items_until(std::string_view close, const ReadItem& read_item) {
    while (!skip(close)) {
      read_item();
      if (!sees({close})) expect(",");
    }
  }

  // Stops before the keyword of a statement that is among `ends`.
  Node block(Words ends) {
    Node body = node(Kind::kBlock);
    while (peek().kind != Token::Kind::kEnd) {
      const Token& token = take();
      if (token.kind == Token::Kind::kStatement && sees(ends)) return body;
      adopt(body, token.kind == Token::Kind::kStatement ? nested([&] { return statement(); }) : output(token));
    }
    if (ends.size() > 0) fail_wanting(quoted_excerpt(*ends.begin()));
    return body;
  }

  Node tag_and_block(Words ends) {
    close_tag();
    return block(ends);
  }

  Node tag_and_block_to(std::string_view end) {
    Node body = tag_and_block({end});
    expect(end);
    return body;
  }

  Node output(const Token& first) {
    Node value = first.kind == Token::Kind::kText ? string(first.text) : expression();
    wrap(value, Kind::kOutput);
    if (first.kind != Token::Kind::kText) close_tag();
    return value;
  }

  Node statement() {
    const std::string& keyword = name();
    Node result = keyword == "if"           ? if_statement()
                  : keyword == "for"        ? for_statement()
                  : keyword == "set"        ? set_statement()
                  : keyword == "macro"      ? macro_statement()
                  : keyword == "generation" ? tag_and_block_to("endgeneration")  // marks what to train on
                                            : jump_statement(keyword);
    close_tag();
    return result;
  }

  Node if_statement() {
    Node result = node(Kind::kIf);
    do {
      adopt(result, expression());
      adopt(result, tag_and_block({"endif", "elif", "else"}));
    } while (skip("elif"));
    if (skip("else")) {
      adopt(result, literal(Value::boolean(true)));
      adopt(result, tag_and_block({"endif"}));
    }
    expect("endif");
    return result;
  }

  Node for_statement() {
    Node result = node(Kind::kFor);
    adopt(result, target());
    expect("in");
    adopt(result, disjunction());
    adopt(result, skip("if") ? expression() : literal(Value::boolean(true)));
    ++open_loops_;
    adopt(result, tag_and_block({"endfor", "else"}));
    --open_loops_;
    adopt(result, skip("else") ? tag_and_block({"endfor"}) : node(Kind::kBlock));
    expect("endfor");
    return result;
  }

  Node set_statement() {
    Node result = node(Kind::kSet);
    adopt(result, target());
    adopt(result, skip("=") ? bare_tuple() : body_without_loops("endset"));
    return result;
  }

  // A macro sees only its arguments and the top level's variables, so one that could close over more is refused.
  Node macro_statement() {
    if (open_loops_ > 0 || open_bodies_ > 0) fail("a macro inside a loop or a macro is not supported");
    Node result = node(Kind::kMacro, name());
    expect("(");
    items_until(")", [&] {
      Node parameter = node(Kind::kKeyword, name());
      adopt(parameter, skip("=") ? expression() : literal({}));
      adopt(result, std::move(parameter));
    });
    adopt(result, body_without_loops("endmacro"));
    return result;
  }

  Node body_without_loops(std::string_view end) {
    const int loops = std::exchange(open_loops_, 0);
    ++open_bodies_;
    Node body = tag_and_block_to(end);
    --open_bodies_;
    open_loops_ = loops;
    return body;
  }

  Node jump_statement(std::string_view keyword) const {
    if (open_loops_ == 0 || (keyword != "break" && keyword != "continue")) {
      fail(fmt::format("the tag {} is out of place, or not supported", quoted_excerpt(keyword)));
    }
    return node(keyword == "break" ? Kind::kBreak : Kind::kContinue);
  }

  // A name, a namespace's attribute, or a list of names.
  Node target() {
    const bool has_parentheses = skip("(");
    Node result = node(Kind::kName, name());
    if (skip(".")) {
      wrap(result, Kind::kItem);
      adopt(result, string(name()));
    } else if (sees({","})) {
      wrap(result, Kind::kList);
      while (skip(",")) adopt(result, node(Kind::kName, name()));
    }
    if (has_parentheses) expect(")");
    return result;
  }

  // Tuples are lists here.
  Node bare_tuple() {
    Node result = expression();
    if (sees({","})) wrap(result, Kind::kList);
    while (skip(",") && !sees({")"})) adopt(result, expression());
    return result;
  }

  Node expression() {
    return nested([&] {
      Node value = disjunction();
      if (!skip("if")) return value;
      Node result = node(Kind::kCondition);
      adopt(result, disjunction());
      adopt(result, std::move(value));
      adopt(result, skip("else") ? expression() : literal({}));
      return result;
    });
  }

  Node chain(Kind kind, Words operators, Node (Parser::*operand)()) {
    Node result = (this->*operand)();
    while (sees(operators)) {
      wrap(result, kind, take().text);
      adopt(result, (this->*operand)());
    }
    return result;
  }

  Node disjunction() { return chain(Kind::kOr, {"or"}, &Parser::conjunction); }
  Node conjunction() { return chain(Kind::kAnd, {"and"}, &Parser::negation); }
  Node sum() { return chain(Kind::kBinary, {"+", "-"}, &Parser::concatenation); }
  Node concatenation() { return chain(Kind::kBinary, {"~"}, &Parser::product); }
  Node product() { return chain(Kind::kBinary, {"*", "/", "//", "%"}, &Parser::filtered); }

  Node negation() {
    if (!skip("not")) return comparison();
    Node result = nested([&] { return negation(); });
    wrap(result, Kind::kNot);
    return result;
  }

  Node comparison() {
    Node result = sum();
    const bool is_negated = sees({"in"}, 1) && skip("not");
    if (!sees({"==", "!=", "<", "<=", ">", ">=", "in"})) return result;
    wrap(result, Kind::kBinary, take().text);
    adopt(result, sum());
    if (is_negated) wrap(result, Kind::kNot);
    return result;
  }

  Node filtered() {
    Node result = signed_term();
    while (sees({"|", "is"})) {
      const bool is_test = take().text == "is";
      const bool is_negated = is_test && skip("not");
      wrap(result, is_test ? Kind::kTest : Kind::kFilter, name());
      if (skip("(")) {
        arguments(result);
      } else if (is_test && sees_bare_argument()) {
        adopt(result, term());
      }
      if (is_negated) wrap(result, Kind::kNot);
    }
    return result;
  }

  bool sees_bare_argument() const {
    if (peek().kind == Token::Kind::kName) return !sees({"and", "or", "if", "else"});
    return peek().kind == Token::Kind::kString || peek().kind == Token::Kind::kNumber || sees({"[", "{"});
  }

  Node signed_term() {
    if (!sees({"-", "+"})) return term();
    Node result = literal(Value::integer(0));
    wrap(result, Kind::kBinary, take().text);
    adopt(result, term());
    return result;
  }

  Node term() {
    Node result = primary();
    while (sees({".", "["})) {
      if (take().text == "[") {
        subscript(result);
      } else if (sees({"("}, 1)) {
        wrap(result, Kind::kMethod, name());
        expect("(");
        arguments(result);
      } else {
        wrap(result, Kind::kItem);
        adopt(result, peek().kind == Token::Kind::kNumber ? number() : string(name()));
      }
    }
    return result;
  }

  void subscript(Node& object) {
    const auto bound = [&] { return sees({":", "]"}) ? literal(Value::none()) : expression(); };
    wrap(object, Kind::kItem);
    adopt(object, bound());
    if (skip(":")) {
      object.kind = Kind::kSlice;
      adopt(object, bound());
      adopt(object, skip(":") ? bound() : literal(Value::none()));
    }
    expect("]");
  }

  void arguments(Node& call) {
    items_until(")", [&] {
      if (!sees({"="}, 1)) return adopt(call, expression());
      Node keyword = node(Kind::kKeyword, name());
      expect("=");
      adopt(keyword, expression());
      adopt(call, std::move(keyword));
    });
  }

  Node primary() {
    if (peek().kind == Token::Kind::kNumber) return number();
    if (peek().kind == Token::Kind::kName) return named();
    if (peek().kind == Token::Kind::kString) {
      std::string text;
      while (peek().kind == Token::Kind::kString) text += take().text;
      return string(text);
    }
    Node result = node(sees({"{"}) ? Kind::kDict : Kind::kList);
    if (skip("(")) {
      if (!sees({")"})) result = bare_tuple();
      expect(")");
    } else if (skip("[")) {
      items_until("]", [&] { adopt(result, expression()); });
    } else if (skip("{")) {
      items_until("}", [&] {
        adopt(result, expression());
        expect(":");
        adopt(result, expression());
      });
    } else {
      fail_wanting("a value");
    }
    return result;
  }

  Node named() {
    const std::string& word = name();
    if (word == "true" || word == "True") return literal(Value::boolean(true));
    if (word == "false" || word == "False") return literal(Value::boolean(false));
    if (word == "none" || word == "None") return literal(Value::none());
    Node result = node(skip("(") ? Kind::kCall : Kind::kName, word);
    if (result.kind == Kind::kCall) arguments(result);
    return result;
  }

  Node number() {
    const std::string& digits = take().text;
    const auto read = [&](auto value) {
      if (std::from_chars(digits.data(), digits.data() + digits.size(), value).ec != std::errc()) {
        fail("a number is too large");
      }
      return value;
    };
    return literal(digits.find('.') == std::string::npos ? Value::integer(read(int64_t{})) : Value::real(read(0.0)));
  }

  std::span<const Token> rest_;
  int nesting_ = 0;
  int open_loops_ = 0;
  int open_bodies_ = 0;
};

}  // namespace

Node parse(std::span<const Token> tokens) { return Parser(tokens).whole(); }

}  // namespace moat::jinja
