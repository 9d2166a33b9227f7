#include "loadgen/json_file.h"

#include <fstream>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "text/json.h"
#include "text/saved_text.h"

namespace moat::loadgen {

std::string read_text_file(const std::filesystem::path& file) {
  return decode_saved_text(read_whole_file(file), file.string());
}

void write_whole_file(const std::filesystem::path& file, std::string_view text) {
  std::ofstream stream(file, std::ios::binary);
  require((stream << text << std::flush).good(), "cannot write {}; check that its folder exists and has room",
          file.string());
}

nlohmann::json parse_json_at(std::string_view text, std::string_view place) {
  try {
    return parse_json(text);
  } catch (const InputError& error) {
    throw InputError("{}: {}", place, error.what());
  }
}

}  // namespace moat::loadgen
