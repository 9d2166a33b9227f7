#pragma once

#include <memory>
#include <optional>
#include <string_view>
#include <vector>

#include "base/types.h"
#include "text/json_field.h"

// Reading a request's parameters. As with JsonField, null is absent, and an error starts with the field's path.
namespace moat {

// An object whose members are ticked off as they are read, so that none can be dropped unseen.
class Fields {
 public:
  static Fields parse(std::string_view text, std::string name);
  // An absent field is an empty object.
  explicit Fields(JsonField object) : object_(std::move(object)) {}

  JsonField take(std::string_view name);
  std::optional<bool> boolean(std::string_view name);
  std::optional<double> number(std::string_view name, double min, double max);
  std::optional<int32_t> integer(std::string_view name, int32_t min, int32_t max = INT32_MAX);
  // Any larger integer, of whatever size, gives INT32_MAX.
  std::optional<int32_t> saturated_integer(std::string_view name, int32_t min);
  // Of a signed or an unsigned integer.
  std::optional<uint64_t> bits64(std::string_view name);
  bool is_absent_or(std::string_view name, std::string_view json_text);

  // Refuses the first member that was not taken.
  void refuse_rest() const;

  const nlohmann::json& json() const { return object_.object(); }
  // An object's or an array's own text, which alone keeps the order of keys. Empty if that is not at hand. The text
  // given to `parse` must still exist.
  std::string source_of(std::string_view name) const;

 private:
  const nlohmann::json* take_value(std::string_view name);
  [[noreturn]] void expect(std::string_view name, std::string_view wanted) const;

  std::shared_ptr<const nlohmann::json> document_;
  std::string_view text_;
  JsonField object_;
  std::vector<std::string> taken_;
};

// Whether it is an array that is empty or starts with a number.
bool looks_like_token_ids(const JsonField& field);
std::vector<TokenId> read_token_ids(const JsonField& field, int32_t vocab_size);

// For a string, an array or an object: bytes or entries.
void require_size_at_most(const JsonField& field, size_t limit);

}  // namespace moat
