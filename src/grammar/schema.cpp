#include "grammar/schema.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <map>
#include <nlohmann/json.hpp>
#include <set>
#include <span>

#include "base/error.h"
#include "grammar/string_schema.h"
#include "text/json.h"
#include "text/schema_options.h"
#include "text/utf8.h"

namespace moat {
namespace {

using Source = nlohmann::json;
using Json = nlohmann::ordered_json;
using Names = std::span<const std::string_view>;

constexpr size_t kMaxPatternBytes = 1024;
// The time to compile an object grows with the square of these.
constexpr size_t kMaxOptionalProperties = 256;
constexpr int64_t kMaxCount = 1'000'000;  // of characters or items
constexpr int32_t kMaxComparisons = 100'000;
// Every place holds its path, so a long name must not be copied whole.
constexpr size_t kMaxPathBytes = 256;

constexpr std::string_view kTypes[] = {"object", "array", "string", "number", "integer", "boolean", "null"};
constexpr std::string_view kObjectKeywords[] = {"properties", "required", "additionalProperties"};
constexpr std::string_view kArrayKeywords[] = {"items", "prefixItems", "additionalItems", "minItems", "maxItems"};
constexpr std::string_view kStringKeywords[] = {"pattern", "minLength", "maxLength"};
constexpr std::string_view kNumberKeywords[] = {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum",
                                                "multipleOf"};
constexpr std::array<std::pair<std::string_view, Names>, 4> kKeywordsByType = {
    {{"object", kObjectKeywords}, {"array", kArrayKeywords}, {"string", kStringKeywords}, {"number", kNumberKeywords}}};
// Each of these says all about a value but its type.
constexpr std::string_view kWholeKeywords[] = {"$ref", "anyOf", "oneOf", "allOf", "const", "enum"};
// Any keyword that is in no list is a note, as the standard has it.
constexpr std::string_view kUnsupported[] = {"not",
                                             "if",
                                             "contains",
                                             "uniqueItems",
                                             "unevaluatedItems",
                                             "dependencies",
                                             "dependentRequired",
                                             "dependentSchemas",
                                             "patternProperties",
                                             "propertyNames",
                                             "minProperties",
                                             "maxProperties",
                                             "unevaluatedProperties",
                                             "$dynamicRef",
                                             "$recursiveRef"};

bool asks_nothing(std::string_view keyword, const Source& value) {
  return (keyword == "uniqueItems" && value == false) || (keyword == "minProperties" && value == 0) ||
         (keyword == "propertyNames" && value == Source{{"type", "string"}});
}

// A subschema as it was sent.
struct Place {
  const Source& value;
  std::string path;

  bool has(std::string_view keyword) const { return value.contains(keyword); }
  Place operator[](std::string_view key) const { return {value.at(key), below(key)}; }
  Place item(size_t index) const { return {value[index], below(std::to_string(index))}; }
  std::string below(std::string_view key) const {
    return fmt::format("{}/{}", path, key.substr(0, kMaxPathBytes)).substr(0, kMaxPathBytes);
  }

  void expect(bool condition, std::string_view fault) const {
    if (!condition) throw InputError("{} {}", to_valid_utf8(path), fault);
  }
  const std::string& text() const {
    expect(value.is_string(), "must be a string");
    return value.get_ref<const std::string&>();
  }
  std::optional<int64_t> count(std::string_view keyword) const {
    if (!has(keyword)) return std::nullopt;
    const Place place = (*this)[keyword];
    const double number = place.value.is_number() ? place.value.get<double>() : -1;
    place.expect(number >= 0 && number == std::floor(number), "must be a whole number, and not negative");
    place.expect(number <= kMaxCount || keyword.starts_with("max"), "is too large");
    return static_cast<int64_t>(std::min<double>(number, kMaxCount));
  }
};

std::string_view type_of_value(const Place& place) {
  place.expect(!place.value.is_binary() && place.value.dump().find("\"subtype\":null}") == std::string::npos,
               "holds an integer of more than 64 bits");
  return place.value.is_number() ? "number" : place.value.type_name();
}

// XGrammar writes a bounded number with at most six decimals, and writes nothing at all if none is in range.
bool range_holds_a_number(const Json& schema) {
  const auto millionths = [&](const char* keyword, double absent) { return 1e6 * schema.value(keyword, absent); };
  constexpr double kEndless = std::numeric_limits<double>::infinity();
  constexpr double kRounding = 1e-6;
  const double least = std::max(std::ceil(millionths("minimum", -kEndless) - kRounding),
                                std::floor(millionths("exclusiveMinimum", -kEndless) + kRounding) + 1);
  const double most = std::min(std::floor(millionths("maximum", kEndless) + kRounding),
                               std::ceil(millionths("exclusiveMaximum", kEndless) - kRounding) - 1);
  return least <= most;
}

Json any_of(Json options) { return options.size() == 1 ? std::move(options[0]) : Json{{"anyOf", std::move(options)}}; }

class Preparer {
 public:
  Preparer(const Source& source, SchemaBudget& budget) : source_(source), budget_(budget) {}

  Json prepare_all() {
    root_ = prepare({source_, "#"});
    Json definitions = Json::object();
    for (size_t i = 0; i < referred_.size(); ++i) definitions[std::to_string(i)] = prepare(Place(referred_[i]));
    if (!definitions.empty()) root_["$defs"] = std::move(definitions);
    for (const Claim& claim : claims_) check(claim);
    return std::move(root_);
  }

 private:
  using Types = std::set<std::string_view>;

  // What can be checked only once references can be followed.
  struct Claim {
    Place place;
    Json branches;
    Types types;
    bool is_exclusive;
  };

  void spend_part(const Place& place) {
    place.expect(--budget_.parts >= 0,
                 fmt::format("is past the limit of {} subschemas and enum values", kMaxSchemaParts));
  }

  Json prepare(const Place& place) {
    spend_part(place);
    if (place.value == true) return Json::object();
    place.expect(place.value.is_object(), place.value == false ? "allows no value" : "must be a schema: an object");
    for (const std::string_view keyword : kUnsupported) {
      if (place.has(keyword)) place[keyword].expect(asks_nothing(keyword, place.value[keyword]), "is not supported");
    }
    const auto has = [&](std::string_view keyword) { return place.has(keyword); };
    Types types = read_types(place);
    if (const auto* whole = std::ranges::find_if(kWholeKeywords, has); whole != std::end(kWholeKeywords)) {
      refuse_siblings(place, *whole);
      return *whole == "const" || *whole == "enum" ? prepare_values(place, types)
                                                   : prepare_branches(place, *whole, types);
    }
    if (types.empty()) {
      for (const auto& [type, keywords] : kKeywordsByType) {
        if (std::ranges::any_of(keywords, has)) types.insert(type);
      }
    }
    Json options = Json::array();
    for (const std::string_view type : types) options.push_back(prepare_typed(place, type));
    return options.empty() ? Json::object() : any_of(std::move(options));
  }

  static Types read_types(const Place& place) {
    Types types;
    if (!place.has("type")) return types;
    const Place field = place["type"];
    field.expect(!field.value.empty(), "names no type");
    for (size_t i = 0; i < (field.value.is_array() ? field.value.size() : 1); ++i) {
      const auto* type = std::ranges::find(kTypes, field.value.is_array() ? field.item(i).text() : field.text());
      field.expect(type != std::end(kTypes), "must be object, array, string, number, integer, boolean or null");
      types.insert(*type);
    }
    return types;
  }

  static void refuse_siblings(const Place& place, std::string_view whole) {
    for (const Names keywords : {Names(kWholeKeywords), Names(kObjectKeywords), Names(kArrayKeywords),
                                 Names(kStringKeywords), Names(kNumberKeywords)}) {
      for (const std::string_view keyword : keywords) {
        if (keyword == whole || !place.has(keyword) || (whole == "const" && keyword == "enum")) continue;
        place[keyword].expect(false, fmt::format("is not supported beside {}", whole));
      }
    }
  }

  Json prepare_values(const Place& place, const Types& types) {
    std::vector<Place> values;
    if (place.has("enum")) {
      const Place list = place["enum"];
      list.expect(list.value.is_array(), "must be an array");
      for (size_t i = 0; i < list.value.size(); ++i) {
        spend_part(list);
        if (!place.has("const") || list.value[i] == place.value["const"]) values.push_back(list.item(i));
      }
    } else {
      values.push_back(place["const"]);
    }
    std::map<std::string_view, Json> by_type;
    for (const Place& value : values) {
      const std::string_view type = type_of_value(value);
      const bool is_whole = type == "number" && value.value.get<double>() == std::floor(value.value.get<double>());
      if (types.empty() || types.contains(type) || (is_whole && types.contains("integer"))) {
        by_type[type].push_back(Json(value.value));
      }
    }
    place.expect(!by_type.empty(), "allows no value");
    Json options = Json::array();
    for (auto& [type, list] : by_type) options.push_back({{"type", type}, {"enum", std::move(list)}});
    return any_of(std::move(options));
  }

  Json prepare_branches(const Place& place, std::string_view keyword, const Types& types) {
    const Place field = place[keyword];
    Json branches = Json::array();
    if (keyword == "$ref") {
      branches.push_back(refer(field));
    } else {
      field.expect(field.value.is_array() && !field.value.empty(), "must be an array of schemas");
      field.expect(keyword != "allOf" || field.value.size() == 1, "is supported only with one schema; merge them");
      for (size_t i = 0; i < field.value.size(); ++i) branches.push_back(prepare(field.item(i)));
    }
    if (!types.empty() || keyword == "oneOf") claims_.push_back({field, branches, types, keyword == "oneOf"});
    return any_of(std::move(branches));
  }

  Json refer(const Place& field) {
    const std::string& uri = field.text();
    const Source* target = nullptr;
    try {
      if (uri.starts_with('#')) target = &source_.at(Source::json_pointer(uri.substr(1)));
    } catch (const Source::exception&) {
      target = nullptr;
    }
    field.expect(target != nullptr, "must point into the same schema, as \"#/$defs/name\" does");
    const auto [entry, is_new] = numbers_.try_emplace(target, referred_.size());
    if (is_new) {
      field.expect(--budget_.referred >= 0,
                   fmt::format("is past the limit of {} subschemas that are referred to", kMaxReferredSchemas));
      referred_.push_back({*target, uri.substr(0, kMaxPathBytes)});
    }
    return {{"$ref", fmt::format("#/$defs/{}", entry->second)}};
  }

  Json prepare_typed(const Place& place, std::string_view type) {
    Json schema = {{"type", type}};
    if (type == "object") add_properties(place, schema);
    if (type == "array") add_items(place, schema);
    if (type == "string") add_string_rules(place, schema);
    if (type != "number" && type != "integer") return schema;
    for (const std::string_view keyword : kNumberKeywords) {
      if (!place.has(keyword)) continue;
      place[keyword].expect(place.value[keyword].is_number(), "must be a number that fits in 64 bits");
      schema[std::string(keyword)] = Json(place.value[keyword]);
    }
    place.expect(range_holds_a_number(schema), "has no number of at most six decimals from its minimum to its maximum");
    return schema;
  }

  // Keys arrive sorted, so `required` is the one trace of the order that the client meant.
  void add_properties(const Place& place, Json& schema) {
    const Source none = Source::object();
    const Place declared = place.has("properties") ? place["properties"] : Place{none, place.path};
    declared.expect(declared.value.is_object(), "must be an object");
    const Place others =
        place.has("additionalProperties") ? place["additionalProperties"] : Place{anything_, place.path};

    Json properties = Json::object();
    Json required = Json::array();
    if (place.has("required")) {
      const Place list = place["required"];
      list.expect(list.value.is_array(), "must be an array of names");
      for (size_t i = 0; i < list.value.size(); ++i) {
        const std::string& name = list.item(i).text();
        if (properties.contains(name)) continue;
        list.item(i).expect(declared.has(name) || others.value != false, "is not among the properties");
        properties[name] = prepare(declared.has(name) ? declared[name] : others);
        required.push_back(name);
      }
    }
    bool forbids_a_name = false;
    for (const auto& [name, property] : declared.value.items()) {
      forbids_a_name |= property == false;
      if (property != false && !properties.contains(name)) properties[name] = prepare(declared[name]);
    }
    declared.expect(properties.size() - required.size() <= kMaxOptionalProperties,
                    fmt::format("is past the limit of {} optional properties", kMaxOptionalProperties));
    // Whoever lists properties wants no others, unless they say so.
    const bool is_open = place.has("additionalProperties") ? others.value != false : !place.has("properties");
    schema["properties"] = std::move(properties);
    schema["required"] = std::move(required);
    schema["additionalProperties"] = is_open && !forbids_a_name ? prepare(others) : Json(false);
  }

  void add_items(const Place& place, Json& schema) {
    // Before draft 2020-12, a tuple was a list in "items".
    const bool is_old_tuple = place.has("items") && place.value["items"].is_array();
    const std::string_view first = is_old_tuple ? "items" : "prefixItems";
    const std::string_view rest = is_old_tuple ? "additionalItems" : "items";
    if (place.has(first)) {
      const Place list = place[first];
      list.expect(list.value.is_array(), "must be an array of schemas");
      for (size_t i = 0; i < list.value.size(); ++i) schema["prefixItems"].push_back(prepare(list.item(i)));
    }
    schema["items"] = !place.has(rest)             ? Json::object()
                      : place.value[rest] == false ? Json(false)
                                                   : prepare(place[rest]);
    for (const char* keyword : {"minItems", "maxItems"}) {
      if (const std::optional<int64_t> count = place.count(keyword)) schema[keyword] = *count;
    }
  }

  void add_string_rules(const Place& place, Json& schema) {
    const int64_t least = place.count("minLength").value_or(0);
    const std::optional<int64_t> most = place.count("maxLength");
    place.expect(least <= most.value_or(least), "has a minLength over its maxLength");
    if (least > 0) schema["minLength"] = least;
    if (most) schema["maxLength"] = *most;
    const bool has_length = least > 0 || most;
    if (has_length) budget_.length_ranges.emplace(least, most.value_or(-1));
    place.expect(budget_.length_ranges.size() <= kMaxLengthRanges,
                 fmt::format("is past the limit of {} different ranges of length", kMaxLengthRanges));
    if (place.has("pattern")) {
      place["pattern"].expect(!has_length, "is not supported beside minLength or maxLength; put the length in it");
      schema["pattern"] = read_pattern(place["pattern"]);
    } else if (const auto regex = place.has("format") ? regex_of_format(place["format"].text()) : std::nullopt) {
      place["format"].expect(!has_length, "is not supported beside minLength or maxLength; keep one or the other");
      schema["pattern"] = *regex;
    }
  }

  std::string read_pattern(const Place& field) {
    field.expect(field.text().size() <= kMaxPatternBytes, fmt::format("is over {} bytes long", kMaxPatternBytes));
    std::string regex = regex_of_pattern(field.text());
    const std::optional<int64_t> classes = unrolled_classes(regex);
    field.expect(classes.has_value(), fmt::format("has a count over {}; use *, + or maxLength", kMaxRegexRepeats));
    if (budget_.patterns.insert(regex).second) budget_.pattern_classes -= classes.value_or(0);
    field.expect(
        budget_.pattern_classes >= 0,
        fmt::format("is past the limit of {} character classes in patterns, repeats counted", kMaxPatternClasses));
    return regex;
  }

  void check(const Claim& claim) {
    std::vector<const Json*> earlier;
    for (const Json& branch : claim.branches) {
      const std::vector<const Json*> options = schema_options(branch, root_);
      for (const Json* option : options) {
        claim.place.expect(claim.types.empty() || claim.types.contains(value_type_of(*option)) ||
                               claim.types.contains((*option)["type"].get_ref<const std::string&>()),
                           "allows a type that the type beside it does not; state the type in each branch");
      }
      claim.place.expect(
          !claim.is_exclusive || are_apart(earlier, options, /*looks_inside=*/true),
          "has branches that may overlap; use anyOf, or give each a required property with its own const");
      earlier.insert(earlier.end(), options.begin(), options.end());
    }
  }

  // Whether it is sure that no value meets one of each.
  bool are_apart(std::span<const Json* const> left, std::span<const Json* const> right, bool looks_inside) {
    for (const Json* a : left) {
      for (const Json* b : right) {
        if (--comparisons_ < 0 || !are_apart(*a, *b, looks_inside)) return false;
      }
    }
    return true;
  }

  bool are_apart(const Json& a, const Json& b, bool looks_inside) {
    if (value_type_of(a) != value_type_of(b)) return true;
    if (a.contains("enum") && b.contains("enum")) {
      return std::find_first_of(a["enum"].begin(), a["enum"].end(), b["enum"].begin(), b["enum"].end()) ==
             a["enum"].end();
    }
    if (!looks_inside || !a.contains("required") || !b.contains("required")) return false;
    return std::any_of(a["required"].begin(), a["required"].end(), [&](const Json& name) {
      const auto& key = name.get_ref<const std::string&>();
      return std::find(b["required"].begin(), b["required"].end(), name) != b["required"].end() &&
             are_apart(schema_options(a["properties"][key], root_), schema_options(b["properties"][key], root_), false);
    });
  }

  const Source anything_ = true;
  const Source& source_;
  SchemaBudget& budget_;
  Json root_;
  std::vector<Place> referred_;
  std::map<const Source*, size_t> numbers_;  // places in that list
  std::vector<Claim> claims_;
  int32_t comparisons_ = kMaxComparisons;
};

}  // namespace

std::string prepare_schema(std::string_view text, SchemaBudget& budget) {
  budget.bytes -= std::ssize(text);
  require(budget.bytes >= 0, "# is past the limit of {} bytes of schemas", kMaxSchemaBytes);
  const Source source = parse_json(text);
  return Preparer(source, budget).prepare_all().dump();
}

}  // namespace moat
