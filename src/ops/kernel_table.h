#pragma once

#include <compare>
#include <cstdint>
#include <functional>
#include <map>
#include <set>
#include <string>
#include <string_view>
#include <vector>

namespace moat {

// What the best kernel for an op depends on. Each op says what its widths are.
struct KernelShape {
  std::string op;
  std::vector<int32_t> widths;
  int32_t rows = 0;

  auto operator<=>(const KernelShape&) const = default;
};

// One time that a back end asked the table.
struct KernelQuestion {
  KernelShape shape;
  std::vector<std::string_view> candidates;
  std::string_view built_in;
};

// Which kernel is fastest for which shape, as `moat tune` found on one kind of GPU. An entry holds for its own count of
// rows and for smaller ones, down to the next entry with the same op and widths.
class KernelTable {
 public:
  // `candidates` are the kernels that can take the op's arguments, each with a `name` that is a string literal. The one
  // called `built_in` serves if the table names none of them, and failing that the first.
  template <typename Candidates>
  auto choose(KernelShape shape, const Candidates& candidates, std::string_view built_in) const {
    KernelQuestion question{std::move(shape), {}, built_in};
    for (const auto& candidate : candidates) question.candidates.push_back(candidate.name);
    return candidates[answer(question)];
  }

  void set(const KernelShape& shape, std::string_view kernel) { entries_[shape] = kernel; }
  const std::map<KernelShape, std::string>& entries() const { return entries_; }

  // The questions that `work` causes. This is how a tuner learns what there is to try.
  std::vector<KernelQuestion> overhear(const std::function<void()>& work);

 private:
  size_t answer(KernelQuestion& question) const;

  std::map<KernelShape, std::string> entries_;
  mutable std::set<KernelShape> warned_;
  std::vector<KernelQuestion>* heard_ = nullptr;
};

}  // namespace moat
