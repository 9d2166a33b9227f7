#include "loadgen/prose.h"

#include <array>
#include <string_view>

#include "base/random.h"

namespace moat::loadgen {
namespace {

constexpr std::string_view kNouns =
    "river market teacher engine garden letter village doctor window harbor forest machine council painter bridge "
    "library farmer signal museum captain kitchen valley student island theory mirror station factory winter "
    "singer report desert pilot castle neighbor circuit orchard lawyer tunnel festival journal miner lantern "
    "committee glacier baker compass archive shepherd canal contract planet tailor meadow sensor theater ";
constexpr std::string_view kVerbs =
    "found followed painted measured praised crossed repaired ignored described carried watched opened "
    "questioned replaced visited protected sold remembered divided studied moved warned joined hid tested "
    "borrowed counted named reached changed guided surprised passed built chose lost ";
constexpr std::string_view kAdjectives =
    "quiet ancient bright narrow distant careful heavy hidden modern gentle crowded frozen famous hollow patient "
    "curious broken tall yellow foreign simple busy wooden sudden proud rough silent warm rare loyal clever pale ";
constexpr std::string_view kPrepositions = "near beyond under before after beside without inside across behind for ";
constexpr std::string_view kJoins = "and but while because although until so when ";

// Capitals stand for a word from a list.
constexpr std::array<std::string_view, 6> kSentences = {
    "The A N V the N P the A N. ",      "One N V every A N, J the N V it. ", "That N, P the N, V the A N. ",
    "No N V the N J the A N V the N. ", "Which A N V the N P the N? ",       "Later the N V the A, A N P their N. ",
};

std::string_view list_for(char symbol) {
  switch (symbol) {
    case 'N':
      return kNouns;
    case 'V':
      return kVerbs;
    case 'A':
      return kAdjectives;
    case 'P':
      return kPrepositions;
    case 'J':
      return kJoins;
    default:
      return {};
  }
}

// The word around a random byte of the list.
std::string_view pick(std::string_view list, uint64_t bits) {
  const size_t end = list.find(' ', bits % list.size());
  const size_t start = list.rfind(' ', end - 1) + 1;
  return list.substr(start, end - start);
}

}  // namespace

std::string make_prose(uint64_t key, size_t bytes) {
  std::string text;
  for (uint64_t draws = 0; text.size() < bytes;) {
    const std::string_view sentence = kSentences[random_bits(key, draws++) % kSentences.size()];
    text += sentence.front();
    for (const char symbol : sentence.substr(1)) {
      const std::string_view list = list_for(symbol);
      text += list.empty() ? std::string_view(&symbol, 1) : pick(list, random_bits(key, draws++));
    }
  }
  text.resize(bytes);
  return text;
}

}  // namespace moat::loadgen
