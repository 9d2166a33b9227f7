// Encodes standard input with a model's tokenizer. Prints the seconds to load, the seconds to encode, and the ids.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <ctime>
#include <iostream>
#include <iterator>

#include "text/text_model.h"

namespace {

template <typename Action>
double best_cpu_seconds(const Action& action) {
  std::clock_t best = std::numeric_limits<std::clock_t>::max();
  for (int run = 0; run < 5; ++run) {
    const std::clock_t start = std::clock();
    action();
    best = std::min(best, std::clock() - start);
  }
  return static_cast<double>(best) / CLOCKS_PER_SEC;
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 2) throw std::runtime_error("usage: tokenizer_bench MODEL_FOLDER < TEXT");
  moat::TextModel model;
  const double load_seconds = best_cpu_seconds([&] { model = moat::load_text_model(argv[1]); });
  if (!model.tokenizer) throw std::runtime_error(model.why_no_tokenizer);

  const std::string text(std::istreambuf_iterator<char>(std::cin), {});
  std::vector<moat::TokenId> ids;
  const double encode_seconds = best_cpu_seconds([&] { ids = model.tokenizer->encode(text); });
  fmt::print("{} {} {}\n", load_seconds, encode_seconds, fmt::join(ids, " "));
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
