#include "compare/compare.h"

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <fstream>

#include "base/error.h"
#include "base/log.h"
#include "compare/read_results.h"
#include "compare/render.h"
#include "text/saved_text.h"

namespace moat::compare {
namespace {

Format format_of(const CompareOptions& options) {
  if (options.format) return *options.format;
  const std::string extension = name_key(options.output.extension().string());
  if (extension == "html" || extension == "htm") return Format::kHtml;
  if (extension == "md") return Format::kMarkdown;
  return extension == "csv" ? Format::kCsv : Format::kTerminal;
}

std::string render(const Report& report, Format format) {
  if (format == Format::kHtml) return render_html(report);
  if (format == Format::kMarkdown) return render_markdown(report);
  return format == Format::kCsv ? render_csv(report) : render_terminal(report);
}

void write_output(const CompareOptions& options, const Results& read, const std::string& text) {
  std::vector<std::filesystem::path> inputs = read.files;
  inputs.push_back(options.price_file);
  for (const std::filesystem::path& input : inputs) {
    std::error_code absent;
    require(!std::filesystem::equivalent(input, options.output, absent), "{} is an input; give --output another name",
            options.output.string());
  }
  std::ofstream file(options.output, std::ios::binary);
  require(static_cast<bool>(file << text << std::flush), "cannot write {}: {}", options.output.string(),
          std::strerror(errno));
}

}  // namespace

void run_compare(const CompareOptions& options, std::ostream& out) {
  std::vector<PriceList> lists(1);
  if (!options.price_file.empty()) {
    lists = read_price_lists(read_whole_file(options.price_file), printable(options.price_file.string()));
  }
  Results results = read_results(options.results, options.hardware);
  const auto key_of = [](const Deployment& deployment) { return gpu_key(deployment.setup.hardware.gpu); };
  for (const std::string& prices : options.prices) {
    for (const std::string& gpu : override_prices(prices, lists)) {
      if (std::ranges::count(results.deployments, gpu_key(gpu), key_of) > 0) continue;
      results.notes.push_back(fmt::format("--price names {}, which no result ran on.", gpu));
    }
  }
  const Report report = make_report(results, lists, options.limits);

  const Format format = format_of(options);
  if (!options.output.empty()) {
    write_output(options, results, render(report, format));
    out << render_terminal(report);
    return;
  }
  out << render(report, format);
  if (format != Format::kCsv) return;
  for (const std::string& note : report.notes) log::warning("{}", note);
}

}  // namespace moat::compare
