#include "text/saved_text.h"

#include <iconv.h>

#include <cerrno>
#include <cstring>
#include <fstream>
#include <sstream>

#include "base/error.h"
#include "text/utf8.h"

namespace moat {
namespace {

using namespace std::string_view_literals;

// Null for UTF-8.
const char* guess_encoding(std::string_view bytes) {
  if (bytes.starts_with("\xff\xfe") || bytes.starts_with("\xfe\xff")) return "UTF-16";
  if (bytes.size() >= 2 && (bytes[0] == 0) != (bytes[1] == 0)) return bytes[0] == 0 ? "UTF-16BE" : "UTF-16LE";
  return is_valid_utf8(bytes) ? nullptr : "WINDOWS-1252";
}

// Leaves a NUL, which no text has, if the bytes are not in that encoding.
std::string convert(std::string bytes, const char* encoding) {
  std::string text(3 * bytes.size(), '\0');
  char* in = bytes.data();
  char* out = text.data();
  size_t in_left = bytes.size();
  size_t out_left = text.size();
  iconv_t converter = iconv_open("UTF-8", encoding);
  if (converter == reinterpret_cast<iconv_t>(-1)) return text;
  iconv(converter, &in, &in_left, &out, &out_left);
  iconv_close(converter);
  if (in_left == 0) text.resize(text.size() - out_left);
  return text;
}

}  // namespace

std::string read_whole_file(const std::filesystem::path& path) {
  require(!std::filesystem::is_directory(path), "{} is a folder; name a file", path.string());
  const std::ifstream file(path, std::ios::binary);
  require(file.is_open(), "cannot read {}: {}", path.string(), std::strerror(errno));
  std::ostringstream bytes;
  bytes << file.rdbuf();
  return std::move(bytes).str();
}

std::string decode_saved_text(std::string_view bytes, std::string_view file_name) {
  const char* encoding = guess_encoding(bytes);
  const std::string decoded = encoding == nullptr ? std::string(bytes) : convert(std::string(bytes), encoding);
  require(!bytes.starts_with("PK\x03\x04") && decoded.find('\0') == std::string::npos,
          "{} is not a text file; save a workbook as CSV, in UTF-8", file_name);

  std::string_view rest = decoded;
  while (rest.starts_with("\ufeff")) rest.remove_prefix("\ufeff"sv.size());
  if (rest.ends_with('\x1a')) rest.remove_suffix(1);  // DOS's end of file
  std::string text;
  for (size_t i = 0; i < rest.size(); ++i) {
    if (rest.substr(i, 2) != "\r\n") text += rest[i] == '\r' ? '\n' : rest[i];
  }
  return text;
}

}  // namespace moat
