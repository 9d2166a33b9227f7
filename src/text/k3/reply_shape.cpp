#include "text/k3/reply_shape.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "text/schema_options.h"

namespace moat::k3 {
namespace {

using Json = nlohmann::ordered_json;

// Each argument carries its own copy of the definitions that it uses, so a small schema could make a huge pattern.
constexpr size_t kMaxArgumentSchemaBytes = 4 * kMiB;

class Shaper {
 public:
  explicit Shaper(const Markers& markers) : markers_(markers) {}

  Pattern open(std::string_view tag) const { return open(Pattern::literal(std::string(tag))); }
  Pattern close(std::string_view tag) const { return marked(markers_.close, Pattern::literal(std::string(tag))); }

  Pattern calls(const ReplyDemand& demand) {
    std::vector<Pattern> tools;
    tools.reserve(demand.tools.size());
    for (const ReplyDemand::Tool& tool : demand.tools) tools.push_back(call(tool));
    return Pattern::sequence(
        {open("tools"), Pattern::repeat(Pattern::choice(std::move(tools)), 1, demand.max_calls), close("tools")});
  }

 private:
  Pattern open(Pattern inside) const { return marked(markers_.open, std::move(inside)); }
  Pattern marked(TokenId marker, Pattern inside) const {
    return Pattern::sequence({Pattern::control(marker), std::move(inside), Pattern::control(markers_.separator)});
  }
  static Pattern matching(std::string_view regex) {
    return Pattern::bare_string(Json{{"type", "string"}, {"pattern", regex}}.dump());
  }

  Pattern call(const ReplyDemand::Tool& tool) {
    const Json root = Json::parse(tool.parameters);
    std::vector<Pattern> objects;
    for (const Json* option : schema_options(root, root)) {
      if (value_type_of(*option) == "object" && !option->contains("enum")) objects.push_back(arguments(*option, root));
    }
    require(!objects.empty(), "the parameters of a tool must describe an object by its properties");
    const Pattern name = Pattern::literal(fmt::format(R"(call tool="{}" index=")", escape_attribute(tool.name)));
    return Pattern::sequence({open(Pattern::sequence({name, matching("[1-9][0-9]?[0-9]?"), Pattern::literal("\"")})),
                              Pattern::choice(std::move(objects)), close("call")});
  }

  Pattern arguments(const Json& object, const Json& root) {
    // Beside named ones, a free key could repeat a name with another type.
    if (const Json& others = object["additionalProperties"]; object["properties"].empty() && others.is_object()) {
      return Pattern::repeat(argument(matching("[A-Za-z0-9_. -]+"), others, root), 0, Pattern::kUnlimited);
    }
    std::vector<Pattern> named;
    // The required ones come first.
    for (const auto& [key, schema] : object["properties"].items()) {
      Pattern one = argument(Pattern::literal(escape_attribute(key)), schema, root);
      named.push_back(named.size() < object["required"].size() ? std::move(one)
                                                               : Pattern::repeat(std::move(one), 0, 1));
    }
    return Pattern::sequence(std::move(named));
  }

  Pattern argument(Pattern key, const Json& schema, const Json& root) {
    std::vector<Pattern> values;
    for (const Json* option : schema_options(schema, root)) {
      const std::string_view type = value_type_of(*option);
      std::string text = detach_schema(*option, root);
      schema_bytes_ += text.size();
      require(schema_bytes_ <= kMaxArgumentSchemaBytes, "the tools' arguments share too many definitions; send fewer");
      values.push_back(Pattern::sequence(
          {Pattern::literal(fmt::format(R"(" type="{}")", type)), Pattern::control(markers_.separator),
           type == "string" ? Pattern::bare_string(std::move(text)) : Pattern::json(std::move(text)),
           Pattern::control(markers_.close)}));
    }
    return Pattern::sequence({Pattern::control(markers_.open), Pattern::literal("argument key=\""), std::move(key),
                              Pattern::choice(std::move(values)), Pattern::literal("argument"),
                              Pattern::control(markers_.separator)});
  }

  Markers markers_;
  size_t schema_bytes_ = 0;
};

}  // namespace

ReplyShape shape_reply(const Markers& markers, Channel channel, const ReplyDemand& demand) {
  Shaper shaper(markers);
  std::vector<Pattern> answers;
  if (demand.content_schema) {
    answers.push_back(Pattern::sequence({Pattern::json(*demand.content_schema), shaper.close("response")}));
  }
  if (!demand.tools.empty()) answers.push_back(Pattern::sequence({shaper.close("response"), shaper.calls(demand)}));
  Pattern response = Pattern::sequence({Pattern::choice(std::move(answers)), shaper.close("message")});
  if (channel != Channel::kThink) return {.rest = std::move(response)};

  // The model sometimes opens its next channel without closing its reasoning.
  return {.reasoning_ends = {markers.close, markers.open},
          .rest = Pattern::sequence(
              {Pattern::repeat(shaper.close("think"), 0, 1), shaper.open("response"), std::move(response)})};
}

}  // namespace moat::k3
