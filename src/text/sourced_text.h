#pragma once

#include <string>
#include <string_view>

namespace moat {

enum class Source : char {
  kRequest,
  kTemplate,  // only this may spell a control token
  kCursor,    // stands for the place where the model is to go on writing
};

// Text that knows where each of its bytes came from.
class SourcedText {
 public:
  SourcedText() = default;
  SourcedText(std::string_view bytes, Source source) { append(bytes, source); }

  const std::string& bytes() const { return bytes_; }
  size_t size() const { return bytes_.size(); }

  void append(std::string_view bytes, Source source) {
    bytes_ += bytes;
    sources_.append(bytes.size(), static_cast<char>(source));
  }

  void append(const SourcedText& other, size_t begin = 0, size_t size = std::string::npos) {
    bytes_.append(other.bytes_, begin, size);
    sources_.append(other.sources_, begin, size);
  }

  void truncate(size_t size) {
    bytes_.resize(size);
    sources_.resize(size);
  }

  // The first byte from `begin` on that has the source, or that lacks it; size() if there is none.
  size_t find(Source source, size_t begin = 0) const { return bound(sources_.find(static_cast<char>(source), begin)); }
  size_t find_not(Source source, size_t begin = 0) const {
    return bound(sources_.find_first_not_of(static_cast<char>(source), begin));
  }

 private:
  size_t bound(size_t position) const { return position < size() ? position : size(); }

  std::string bytes_;
  std::string sources_;
};

}  // namespace moat
