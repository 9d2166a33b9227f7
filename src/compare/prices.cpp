#include "compare/prices.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "text/csv.h"
#include "text/utf8.h"

namespace moat::compare {
namespace {

constexpr double kHoursPerYear = 365 * 24;
constexpr double kLargest = 1e9;
constexpr double kSmallest = 1e-6;

constexpr std::string_view kColumns[] = {"list",
                                         "gpu",
                                         "price_per_gpu_hour",
                                         "purchase_price_per_gpu",
                                         "depreciation_years",
                                         "watts_per_gpu",
                                         "price_per_kwh",
                                         "pue",
                                         "utilization",
                                         "utilisation",
                                         "spare_nodes",
                                         "gpus_per_node",
                                         "fixed_monthly",
                                         "replicas",
                                         "note",
                                         "source"};

struct Terms {
  const CsvTable& table;
  const CsvRow& row;

  std::optional<double> get(std::string_view column, double least = 0, double most = kLargest) const {
    const std::optional<double> value = table.number(row, column);
    require(!value || (*value >= least && *value <= most), "{}: {} is {}; it must be from {} to {}", table.place(row),
            column, value.value_or(0), least, most);
    return value;
  }

  int count(std::string_view column, int least, int usual) const {
    get(column, least, 10'000);
    return table.whole_number(row, column).value_or(usual);
  }
};

double price_per_gpu_hour(const Terms& terms) {
  const std::string place = terms.table.place(terms.row);
  const auto rent = terms.get("price_per_gpu_hour", kSmallest);
  const auto purchase = terms.get("purchase_price_per_gpu", kSmallest);
  const auto years = terms.get("depreciation_years", kSmallest);
  require(rent.has_value() != purchase.has_value(), "{}: give one of price_per_gpu_hour and purchase_price_per_gpu",
          place);
  require(purchase.has_value() == years.has_value(), "{}: purchase_price_per_gpu and depreciation_years go together",
          place);
  const auto watts = terms.get("watts_per_gpu");
  const auto per_kwh = terms.get("price_per_kwh");
  require(watts.has_value() == per_kwh.has_value(), "{}: watts_per_gpu and price_per_kwh go together", place);
  const double power = watts ? *watts / 1000 * terms.get("pue", 1, 10).value_or(1) * *per_kwh : 0;
  return power + (rent ? *rent : *purchase / (*years * kHoursPerYear));
}

Cost read_cost(const Terms& terms) {
  const char* utilization = terms.table.has("utilisation") ? "utilisation" : "utilization";
  return {.per_gpu_hour = price_per_gpu_hour(terms),
          .utilization = terms.get(utilization, 0.001, 1).value_or(1),
          .spare_gpus = terms.count("spare_nodes", 0, 0) * terms.count("gpus_per_node", 1, 8),
          .fixed_per_hour = terms.get("fixed_monthly").value_or(0) * 12 / kHoursPerYear,
          .replicas = terms.count("replicas", 1, 1)};
}

// A misspelt column would leave a cost out unseen. Columns of remarks do no harm.
void refuse_unknown_figures(const CsvTable& table, const std::string& file_name) {
  for (size_t column = 0; column < table.header().size(); ++column) {
    const std::string& heading = table.header()[column];
    if (heading.empty() || std::ranges::count(kColumns, CsvTable::column_key(heading)) > 0) continue;
    require(std::ranges::none_of(table.rows(), [&](const CsvRow& row) { return is_typed_number(row.cells[column]); }),
            "{}: {} is not a column of a price list; docs/compare.md has them", file_name, quoted_excerpt(heading));
  }
}

}  // namespace

std::optional<Cost> PriceList::find(const Setup& setup) const {
  if (const auto listed = by_gpu.find(gpu_key(setup.hardware.gpu)); listed != by_gpu.end()) return listed->second;
  if (setup.price_per_gpu_hour) return Cost{*setup.price_per_gpu_hour};
  return std::nullopt;
}

std::vector<PriceList> read_price_lists(std::string_view bytes, const std::string& file_name) {
  const CsvTable table(bytes, file_name, kColumns);
  refuse_unknown_figures(table, file_name);
  std::vector<PriceList> lists;
  for (const CsvRow& row : table.rows()) {
    const std::string name = printable(table.text(row, "list"));
    auto list = std::ranges::find(lists, name_key(name), [](const PriceList& other) { return name_key(other.name); });
    if (list == lists.end()) list = lists.insert(list, {name});
    const std::string gpu = table.text(row, "gpu");
    require(!gpu.empty(), "{}: there is no gpu", table.place(row));
    require(list->by_gpu.emplace(gpu_key(gpu), read_cost({table, row})).second,
            "{}: {} already has a price; to compare prices, tell them apart in a column named list", table.place(row),
            quoted_excerpt(gpu));
  }
  require(!lists.empty(), "{} holds no prices", file_name);
  return lists;
}

std::vector<std::string> override_prices(std::string_view text, std::vector<PriceList>& lists) {
  std::vector<std::string> gpus;
  while (!text.empty()) {
    // A comma parts two prices only if another follows, so a decimal comma is kept.
    const size_t equals = text.find('=');
    const size_t next_equals = equals == text.npos ? equals : text.find('=', equals + 1);
    const size_t end = next_equals == text.npos ? text.size() : text.rfind(',', next_equals);
    require(equals != text.npos && equals > 0 && end != text.npos && end > equals,
            "--price expects GPU=DOLLARS, as in MI355X=2.50,B300=6, not {}", quoted_excerpt(text));
    const std::string_view figure = text.substr(equals + 1, end - equals - 1);
    double price = 0;
    try {
      price = parse_typed_number(figure, figure.find(',') == figure.npos ? DecimalMark::kPoint : DecimalMark::kUnknown);
    } catch (const InputError& error) {
      throw InputError("in --price, {}", error.what());
    }
    require(price >= kSmallest && price <= kLargest, "--price expects dollars above zero, not {}", price);
    const std::string& gpu = gpus.emplace_back(printable(text.substr(0, equals)));
    for (PriceList& list : lists) list.by_gpu[gpu_key(gpu)].per_gpu_hour = price;
    text.remove_prefix(std::min(end + 1, text.size()));
  }
  return gpus;
}

}  // namespace moat::compare
