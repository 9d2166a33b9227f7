#include "compare/read_results.h"

#include <algorithm>
#include <charconv>

#include "base/error.h"
#include "text/saved_text.h"

namespace moat::compare {
namespace {

// Takes "@8xB300" off the argument, unless that is part of a real name.
Hardware take_hardware(std::string& argument) {
  const size_t at = argument.rfind('@');
  std::error_code ignored;
  if (at == std::string::npos || std::filesystem::exists(argument, ignored)) return {};
  Hardware hardware;
  const char* rest = std::from_chars(&argument[at + 1], argument.data() + argument.size(), hardware.gpus).ptr;
  require(hardware.gpus > 0 && std::tolower(*rest) == 'x' && rest[1] != '\0',
          "there is no file {}; to give a file's GPUs, end its name as in @8xB300", printable(argument));
  hardware.gpu = rest + 1;
  argument.resize(at);
  return hardware;
}

std::vector<std::filesystem::path> files_in(const std::filesystem::path& path) {
  if (!std::filesystem::is_directory(path)) return {path};
  std::vector<std::filesystem::path> files;
  for (const auto& entry : std::filesystem::directory_iterator(path)) {
    const std::string extension = name_key(entry.path().extension().string());
    const bool is_hidden = entry.path().filename().string().starts_with('.');
    if (!is_hidden && (extension == "json" || extension == "jsonl" || extension == "csv")) files.push_back(entry);
  }
  require(!files.empty(), "{} holds no .json, .jsonl or .csv file", path.string());
  std::ranges::sort(files);
  return files;
}

// A table's title may start with a bracket too.
bool is_json(std::string_view text) {
  const size_t first = text.find_first_not_of(" \t\n[");
  return first != std::string_view::npos && text[first] == '{';
}

}  // namespace

Hardware ResultFile::hardware(Hardware in_file) const {
  if (stated.gpus > 0) return stated;
  if (in_file.gpu.empty()) in_file.gpu = fallback.gpu;
  if (in_file.gpus == 0) in_file.gpus = fallback.gpus;
  return in_file;
}

Results read_results(std::span<const std::string> arguments, const Hardware& fallback) {
  require(!arguments.empty(), "no results were given; try 'moat compare examples/wafer.csv'");
  Results results;
  for (std::string argument : arguments) {
    const Hardware stated = take_hardware(argument);
    for (const std::filesystem::path& path : files_in(argument)) {
      results.files.push_back(path);
      const std::string name = printable(path.string());
      const ResultFile file{name, decode_saved_text(read_whole_file(path), name), stated, fallback};
      (is_json(file.bytes) ? read_json_results : read_csv_results)(file, results);
    }
  }
  require(!results.deployments.empty(), "there is nothing to compare. {}",
          results.notes.empty() ? "The files hold no results" : results.notes.front());
  return results;
}

}  // namespace moat::compare
