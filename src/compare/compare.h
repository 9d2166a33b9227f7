#pragma once

#include <filesystem>
#include <ostream>

#include "compare/ranking.h"

namespace moat::compare {

enum class Format { kTerminal, kMarkdown, kCsv, kHtml };

struct CompareOptions {
  std::vector<std::string> results;  // as read_results takes them
  Hardware hardware;                 // for results that do not state theirs
  std::filesystem::path price_file;
  std::vector<std::string> prices;  // as override_prices takes them
  Limits limits;
  std::optional<Format> format;  // follows the output's extension if absent
  std::filesystem::path output;
};

// Prints the report, or writes it to the output file and prints the terminal's. Notes that the report has no place for
// go to the log.
void run_compare(const CompareOptions& options, std::ostream& out);

}  // namespace moat::compare
