#pragma once

#include <span>

#include "compare/result.h"

namespace moat::compare {

struct ResultFile {
  std::string path;
  std::string bytes;
  Hardware stated;    // overrides the file
  Hardware fallback;  // for what the file does not say

  Hardware hardware(Hardware in_file) const;
};

// Each argument is a file or a folder of them, with an optional suffix as in "runs/@8xB300". The format is told from
// the content. Throws an InputError that names the place and the cause.
Results read_results(std::span<const std::string> arguments, const Hardware& fallback);

// A table with the columns of `moat plan --points`.
void read_csv_results(const ResultFile& file, Results& results);

// From moat bench, vLLM or SGLang: one object, a list, or one a line.
void read_json_results(const ResultFile& file, Results& results);

}  // namespace moat::compare
