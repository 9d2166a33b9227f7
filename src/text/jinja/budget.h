#pragma once

#include "text/jinja/value.h"

namespace moat::jinja {

// Keeps one rendering's time and memory in proportion to its input, whatever the template does. Spending past either
// allowance throws an InputError.
class Budget {
 public:
  explicit Budget(const Dict& variables);

  void spend_steps(size_t steps);
  // Bytes that are made or read.
  void spend_bytes(size_t bytes);
  // Items of a list or a dict that is made.
  void spend_items(size_t items);

 private:
  void allow(const Value& value);

  size_t steps_;
  size_t bytes_;
};

// Builds a string, and pays for each part before it is added.
class TextBuilder {
 public:
  explicit TextBuilder(Budget& budget) : budget_(budget) {}

  void add(std::string_view bytes, Source source = Source::kRequest);
  void add(const SourcedText& text) { add(text, 0, text.size()); }
  void add(const SourcedText& text, size_t begin, size_t end);

  Budget& budget() const { return budget_; }
  SourcedText take_text() { return std::move(text_); }
  Value take() { return Value(take_text()); }

 private:
  Budget& budget_;
  SourcedText text_;
};

}  // namespace moat::jinja
