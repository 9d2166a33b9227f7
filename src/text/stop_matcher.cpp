#include "text/stop_matcher.h"

#include <algorithm>
#include <utility>
#include <vector>

namespace moat {

// Aho-Corasick. A state is a prefix of some stop, and that prefix is exactly the text held back. States are numbered
// breadth first, so the children of one lie side by side.
class StopMatcher::Automaton {
 public:
  explicit Automaton(std::span<const std::string> stops) : stops_(stops.begin(), stops.end()) {
    std::erase(stops_, "");
    std::ranges::sort(stops_);
    std::vector<int32_t> stop_ends = {static_cast<int32_t>(stops_.size())};
    for (size_t parent = 0; parent < states_.size(); ++parent) add_children(static_cast<int32_t>(parent), stop_ends);
  }

  int32_t next(int32_t state, char byte) const {
    for (;; state = states_[state].fallback) {
      const State& from = states_[state];
      const size_t child = std::string_view(last_bytes_).substr(from.first_child, from.children).find(byte);
      if (child != std::string_view::npos) return from.first_child + static_cast<int32_t>(child);
      if (state == 0) return 0;
    }
  }

  std::string_view prefix(int32_t state) const {
    return state == 0 ? "" : std::string_view(stops_[states_[state].stop]).substr(0, states_[state].depth);
  }

  // The size of the longest stop that ends here, or 0.
  size_t match_size(int32_t state) const { return states_[state].match_size; }

 private:
  struct State {
    int32_t stop = 0;  // the first with this prefix
    int32_t depth = 0;
    int32_t fallback = 0;  // the longest proper suffix that is a state
    int32_t match_size = 0;
    int32_t first_child = 0;
    int32_t children = 0;
  };

  // `stop_ends` gives, for each state, the end of the range of stops that have its prefix.
  void add_children(int32_t parent, std::vector<int32_t>& stop_ends) {
    const State from = states_[parent];
    const auto first_child = static_cast<int32_t>(states_.size());
    const int32_t end = stop_ends[parent];
    int32_t stop = from.stop;
    while (stop < end && std::ssize(stops_[stop]) == from.depth) ++stop;
    while (stop < end) {
      const char byte = stops_[stop][from.depth];
      State child{.stop = stop, .depth = from.depth + 1, .fallback = parent == 0 ? 0 : next(from.fallback, byte)};
      child.match_size = std::ssize(stops_[stop]) == child.depth ? child.depth : states_[child.fallback].match_size;
      while (stop < end && stops_[stop][from.depth] == byte) ++stop;
      states_.push_back(child);
      last_bytes_ += byte;
      stop_ends.push_back(stop);
    }
    states_[parent].first_child = first_child;
    states_[parent].children = static_cast<int32_t>(states_.size()) - first_child;
  }

  std::vector<std::string> stops_;
  std::vector<State> states_ = {State{}};
  std::string last_bytes_ = " ";  // of each state's prefix
};

StopMatcher::StopMatcher(std::span<const std::string> stops) : automaton_(std::make_shared<Automaton>(stops)) {}

std::string StopMatcher::push(std::string_view text) {
  if (stopped()) return {};
  const std::string_view held = automaton_->prefix(state_);
  size_t read = 0;
  while (read < text.size() && automaton_->match_size(state_) == 0) state_ = automaton_->next(state_, text[read++]);

  std::string_view withheld = automaton_->prefix(state_);
  if (const size_t size = automaton_->match_size(state_); size != 0) {
    withheld = withheld.substr(withheld.size() - size);
    matched_ = withheld;
  }
  const size_t released_size = held.size() + read - withheld.size();
  std::string released(held.substr(0, released_size));
  released += text.substr(0, released_size - released.size());
  return released;
}

std::string StopMatcher::finish() { return std::string(stopped() ? "" : automaton_->prefix(std::exchange(state_, 0))); }

}  // namespace moat
