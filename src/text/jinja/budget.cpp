#include "text/jinja/budget.h"

#include "base/error.h"
#include "base/types.h"

namespace moat::jinja {
namespace {

constexpr size_t kBaseSteps = 2'000'000;
constexpr size_t kStepsPerValue = 256;
constexpr size_t kBaseBytes = 64 * kMiB;
constexpr size_t kPassesOverInput = 32;
constexpr size_t kBytesPerItem = 64;

}  // namespace

Budget::Budget(const Dict& variables) : steps_(kBaseSteps), bytes_(kBaseBytes) {
  for (const auto& [name, value] : variables.members()) allow(value);
}

void Budget::allow(const Value& value) {
  steps_ += kStepsPerValue;
  bytes_ += kPassesOverInput * (kBytesPerItem + (value.is(Value::Kind::kString) ? value.text().size() : 0));
  if (value.is(Value::Kind::kList)) {
    for (const Value& item : value.list()) allow(item);
  } else if (value.is(Value::Kind::kDict)) {
    for (const auto& [key, member] : value.dict().members()) {
      bytes_ += kPassesOverInput * key.text().size();
      allow(member);
    }
  }
}

void Budget::spend_steps(size_t steps) {
  require(steps <= steps_, "the template takes too many steps for an input of this size");
  steps_ -= steps;
}

void Budget::spend_bytes(size_t bytes) {
  require(bytes <= bytes_, "the template handles too much text for an input of this size");
  bytes_ -= bytes;
}

void Budget::spend_items(size_t items) { spend_bytes(std::min(items, SIZE_MAX / kBytesPerItem) * kBytesPerItem); }

void TextBuilder::add(std::string_view bytes, Source source) {
  budget_.spend_bytes(bytes.size() + 1);
  text_.append(bytes, source);
}

void TextBuilder::add(const SourcedText& text, size_t begin, size_t end) {
  budget_.spend_bytes(end - begin + 1);
  text_.append(text, begin, end - begin);
}

}  // namespace moat::jinja
