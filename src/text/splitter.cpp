#include "text/splitter.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include "base/error.h"

namespace moat {
namespace {

PCRE2_SPTR code_units(std::string_view text) { return reinterpret_cast<PCRE2_SPTR>(text.data()); }

}  // namespace

Splitter::Splitter(std::string_view pattern) {
  int error = 0;
  PCRE2_SIZE offset = 0;
  code_ = {pcre2_compile(code_units(pattern), pattern.size(), PCRE2_UTF | PCRE2_UCP | PCRE2_ANCHORED, &error, &offset,
                         nullptr),
           pcre2_code_free};
  ensure(code_ != nullptr,
         "PCRE2 gave error {} at offset {} of the tokenizer's pattern; moat needs PCRE2 10.40 or later", error, offset);
  // Where this fails, the interpreter gives the same pieces more slowly.
  pcre2_jit_compile(code_.get(), PCRE2_JIT_COMPLETE);
}

void Splitter::split(std::string_view text, const std::function<void(std::string_view)>& take_piece) const {
  const std::unique_ptr<pcre2_match_data, decltype(&pcre2_match_data_free)> match(pcre2_match_data_create(1, nullptr),
                                                                                  pcre2_match_data_free);
  if (!match) throw std::bad_alloc();
  const PCRE2_SIZE* const bounds = pcre2_get_ovector_pointer(match.get());
  for (size_t start = 0; start < text.size(); start = bounds[1]) {
    const int result =
        pcre2_match(code_.get(), code_units(text), text.size(), start, PCRE2_NO_UTF_CHECK, match.get(), nullptr);
    ensure(result >= 0 && bounds[1] > start, "the tokenizer's pattern failed with PCRE2 result {}", result);
    take_piece(text.substr(start, bounds[1] - start));
  }
}

}  // namespace moat
