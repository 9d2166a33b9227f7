#pragma once

#include <filesystem>
#include <nlohmann/json_fwd.hpp>
#include <string>

// Each throws an InputError that names the file or place.
namespace moat::loadgen {

std::string read_text_file(const std::filesystem::path& file);
void write_whole_file(const std::filesystem::path& file, std::string_view text);
nlohmann::json parse_json_at(std::string_view text, std::string_view place);

}  // namespace moat::loadgen
