#include "grammar/xgrammar/translate.h"

#include <xgrammar/grammar.h>

#include <map>
#include <nlohmann/json.hpp>
#include <set>
#include <utility>

#include "base/error.h"
#include "text/utf8.h"

namespace moat {
namespace {

using Json = nlohmann::json;

// XGrammar warns of what it ignores, from a destructor and with no context, so this is the one way to hear of it.
std::string& last_warning() {
  thread_local std::string warning;
  return warning;
}

InputError refusal(const std::string& message) {
  constexpr size_t kMaxBytes = 300;
  return InputError("{}", to_valid_utf8(message.substr(0, std::min(kMaxBytes, message.find("; ignoring")))));
}

// With no free white space, a model cannot pad its reply for ever.
xgrammar::Grammar grammar_of_schema(const std::string& schema) {
  return xgrammar::Grammar::FromJSONSchema(schema, /*any_whitespace=*/false, std::nullopt, std::pair(", ", ": "));
}

// Mends two faults of XGrammar 0.2.9. It prints \xNN, but reads on for as long as there are hex digits. And in a
// string of bounded length it lets in raw control characters, which JSON forbids.
std::string mended(std::string_view ebnf) {
  constexpr std::string_view kLaxClass = R"([^\"\\\r\n])";
  std::string result;
  for (bool is_in_literal = false; !ebnf.empty();) {
    size_t taken = ebnf[0] == '\\' ? 2 : 1;
    if (ebnf.starts_with("\\x")) {
      result += "\\u00";
    } else if (!is_in_literal && ebnf.starts_with(kLaxClass)) {
      result += R"([^\"\\\u0000-\u001f])";
      taken = kLaxClass.size();
    } else {
      result += ebnf.substr(0, taken);
      is_in_literal ^= ebnf[0] == '"';
    }
    ebnf.remove_prefix(std::min(taken, ebnf.size()));
  }
  return result;
}

std::string as_literal(const std::string& text) { return Json(text).dump(); }

// Writes a pattern in Lark's syntax, which can name other grammars.
class Translator {
 public:
  xgrammar::Grammar translate(const Pattern& pattern) {
    const std::string start = expression(pattern);
    return xgrammar::Grammar::FromLark("start: " + start, std::nullopt, parts_);
  }

 private:
  std::string expression(const Pattern& pattern) {
    using enum Pattern::Kind;
    switch (pattern.kind) {
      case kText:
        require(pattern.text.find(kControlMark) == std::string::npos, "a name or a value holds U+0001");
        return as_literal(pattern.text);
      case kControl:
        return as_literal(spell_control(pattern.token));
      case kJson:
        return json_value(pattern.text);
      case kBareString:
        return bare_string(Json::parse(pattern.text), "");
      case kSequence:
        return sequence(pattern.parts);
      case kChoice:
        return choice(pattern.parts);
      case kRepeat:
        break;
    }
    return fmt::format("{}{{{},{}}}", sequence(pattern.parts), pattern.least,
                       pattern.most == Pattern::kUnlimited ? "" : std::to_string(pattern.most));
  }

  std::string sequence(const std::vector<Pattern>& parts) {
    std::string text;
    for (auto part = parts.begin(); part != parts.end(); ++part) {
      // XGrammar counts characters a hundred times faster if their own rule says what ends them.
      if (part->kind == Pattern::Kind::kBareString && part + 1 != parts.end() &&
          part[1].kind == Pattern::Kind::kControl) {
        text += bare_string(Json::parse(part->text), expression(part[1])) + " ";
        ++part;
      } else {
        text += expression(*part) + " ";
      }
    }
    return "(" + (text.empty() ? as_literal("") : text) + ")";
  }

  std::string choice(const std::vector<Pattern>& parts) {
    require(!parts.empty(), "a schema allows no value");
    std::string text;
    for (const Pattern& part : parts) text.append(text.empty() ? "" : " | ").append(expression(part));
    return "(" + text + ")";
  }

  // Each distinct part is made once, and so are its masks.
  template <typename Make>
  std::string refer(const std::string& key, const Make& make) {
    const auto [entry, is_new] = names_.try_emplace(key, fmt::format("part{}", names_.size()));
    if (is_new) parts_.push_back({entry->second, make()});
    return "@" + entry->second;
  }

  std::string json_value(const std::string& schema) {
    return refer(schema, [&] {
      check_regexes(Json::parse(schema));
      return grammar_of_schema(schema);
    });
  }

  // `ending` is a quoted text, or empty.
  std::string bare_string(const Json& schema, const std::string& ending) {
    if (schema.contains("enum")) {
      std::vector<Pattern> values;
      for (const Json& value : schema["enum"]) values.push_back(Pattern::literal(value.get<std::string>()));
      return choice(values) + " " + ending;
    }
    check_regexes(schema);
    const std::string body =
        schema.contains("pattern")
            ? fmt::format("Regex({}, json_string=true)", schema["pattern"].dump())
            : fmt::format("[^{}]{}", kControlMark, schema.size() == 1 ? "*" : length_range(schema));
    const std::string ebnf = fmt::format("root ::= {} {}", body, ending);
    return refer(ebnf, [&] { return xgrammar::Grammar::FromEBNF(ebnf); });
  }

  static std::string length_range(const Json& schema) {
    return fmt::format("{{{},{}}}", schema.value("minLength", 0),
                       schema.contains("maxLength") ? schema["maxLength"].dump() : "");
  }

  // Where XGrammar cannot build a regex as the inside of a JSON string, it matches the JSON text against it instead,
  // which then need not parse.
  void check_regexes(const Json& schema) {
    if (!schema.is_structured() || (schema.contains("enum") && schema["enum"].is_array())) return;
    if (const auto regex = schema.find("pattern"); regex != schema.end() && regex->is_string()) {
      const std::string alone = Json{{"type", "string"}, {"pattern", *regex}}.dump();
      require(!checked_.insert(alone).second ||
                  grammar_of_schema(alone).ToString().find("json_string=true") != std::string::npos,
              "the pattern {} is not supported, or needs a quote, a backslash or a control character",
              quoted_excerpt(regex->get<std::string>()));
    }
    for (const Json& part : schema) check_regexes(part);
  }

  std::vector<xgrammar::NamedGrammar> parts_;
  std::map<std::string, std::string> names_;
  std::set<std::string> checked_;
};

}  // namespace

std::string spell_control(TokenId token) { return fmt::format("{}{};", kControlMark, token); }

std::string translate(const Pattern& pattern) {
  last_warning().clear();
  try {
    const xgrammar::Grammar grammar = Translator().translate(pattern);
    if (!last_warning().empty()) throw refusal(last_warning());
    return mended(grammar.ToString());
  } catch (const std::exception& error) {
    throw refusal(error.what());
  }
}

}  // namespace moat

// XGrammar is built to leave these to its user. Its messages quote schemas, so none goes to the log.
namespace xgrammar {

[[noreturn]] void LogFatalImpl(const std::string& /*file*/, int /*line*/, const std::string& message) {
  throw moat::refusal(message);
}

void LogMessageImpl(const std::string& /*file*/, int /*line*/, int /*level*/, const std::string& message) {
  moat::last_warning() = message;
}

}  // namespace xgrammar
