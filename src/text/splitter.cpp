#include "text/splitter.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <algorithm>
#include <array>

#include "base/error.h"

namespace moat {
namespace {

PCRE2_SPTR code_units(std::string_view text) { return reinterpret_cast<PCRE2_SPTR>(text.data()); }

std::string message_of(int error) {
  std::array<PCRE2_UCHAR, 128> message{};
  pcre2_get_error_message(error, message.data(), message.size());
  return reinterpret_cast<const char*>(message.data());
}

template <typename T>
auto owned(T* object, void (*free)(T*)) {
  if (object == nullptr) throw std::bad_alloc();
  return std::unique_ptr<T, void (*)(T*)>(object, free);
}

}  // namespace

Splitter::Splitter(std::string_view pattern) {
  int error = 0;
  PCRE2_SIZE offset = 0;
  constexpr uint32_t kOptions = PCRE2_UTF | PCRE2_UCP | PCRE2_MULTILINE | PCRE2_NEVER_BACKSLASH_C;
  code_ = {pcre2_compile(code_units(pattern), pattern.size(), kOptions, &error, &offset, nullptr), pcre2_code_free};
  if (!code_) {
    throw InputError("PCRE2, which must be 10.40 or later, refuses the tokenizer's pattern: {}", message_of(error));
  }
  // Where this fails, the interpreter gives the same pieces more slowly.
  pcre2_jit_compile(code_.get(), PCRE2_JIT_COMPLETE);
}

void Splitter::split(std::string_view text, const std::function<void(std::string_view)>& take_piece) const {
  const auto match = owned(pcre2_match_data_create(1, nullptr), pcre2_match_data_free);
  const auto limits = owned(pcre2_match_context_create(nullptr), pcre2_match_context_free);
  // A sound pattern may pass over one long run a few times, which PCRE2's fixed limit would refuse.
  pcre2_set_match_limit(limits.get(), std::min<size_t>(100'000 + 16 * text.size(), UINT32_MAX));
  const PCRE2_SIZE* const bounds = pcre2_get_ovector_pointer(match.get());
  for (size_t start = 0; start < text.size(); start = bounds[1]) {
    const int result = pcre2_match(code_.get(), code_units(text), text.size(), start,
                                   PCRE2_NO_UTF_CHECK | PCRE2_NOTEMPTY, match.get(), limits.get());
    if (result == PCRE2_ERROR_NOMATCH) return take_piece(text.substr(start));
    if (result < 0 || bounds[0] < start || bounds[1] <= bounds[0]) {
      throw InputError("text cannot be split by the tokenizer's pattern: {}", message_of(std::min(result, -1)));
    }
    if (bounds[0] > start) take_piece(text.substr(start, bounds[0] - start));
    take_piece(text.substr(bounds[0], bounds[1] - bounds[0]));
  }
}

}  // namespace moat
