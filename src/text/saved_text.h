#pragma once

#include <filesystem>
#include <string>
#include <string_view>

// Text files as editors and spreadsheets save them.
namespace moat {

// Reads pipes too. Throws an InputError that names the file and the cause.
std::string read_whole_file(const std::filesystem::path& path);

// UTF-8 with no byte-order mark and with \n for line ends, from UTF-8, UTF-16 or Windows-1252. Throws an InputError if
// the bytes are not text.
std::string decode_saved_text(std::string_view bytes, std::string_view file_name);

}  // namespace moat
