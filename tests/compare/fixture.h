#pragma once

#include <gtest/gtest.h>

#include <sstream>

#include "base/error.h"
#include "compare/compare.h"
#include "support/files.h"
#include "text/csv.h"

namespace moat::compare {

class Compare : public testing::Test {
 protected:
  using Cells = std::vector<std::string>;

  std::string file(const std::string& name, std::string_view content) {
    test::write_file(folder_.path() / name, content);
    return folder_.path() / name;
  }

  static std::string run(const CompareOptions& options) {
    std::ostringstream out;
    run_compare(options, out);
    return out.str();
  }

  // One column of the CSV report.
  static Cells column(CompareOptions options, std::string_view name) {
    constexpr std::string_view kKnown[] = {"gpu", "gpus"};
    options.format = Format::kCsv;
    const CsvTable table(run(options), "report", kKnown);
    Cells cells;
    for (const CsvRow& row : table.rows()) cells.push_back(table.text(row, name));
    return cells;
  }

  static testing::AssertionResult holds(const std::string& text, std::string_view part) {
    if (text.find(part) != std::string::npos) return testing::AssertionSuccess();
    return testing::AssertionFailure() << "no \"" << part << "\" in:\n" << text;
  }

  static testing::AssertionResult refuses(const CompareOptions& options, std::string_view part) {
    try {
      return testing::AssertionFailure() << "accepted, and gave:\n" << run(options);
    } catch (const InputError& error) {
      return holds(error.what(), part);
    }
  }

 private:
  test::TemporaryFolder folder_;
};

}  // namespace moat::compare
