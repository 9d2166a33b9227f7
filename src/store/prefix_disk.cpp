#include "store/prefix_disk.h"

#include <algorithm>
#include <map>

#include "base/error.h"

namespace moat {
namespace {

std::filesystem::path lock_path(const std::filesystem::path& folder) {
  make_private_folder(folder);
  return folder / "lock";
}

}  // namespace

PrefixDisk::Lock::Lock(const std::filesystem::path& folder) : file_(lock_path(folder)) {
  require(file_.lock(/*waits=*/false), "another server is using {}; give each its own --prefix-cache-dir",
          folder.string());
}

PrefixDisk::PrefixDisk(const std::filesystem::path& folder, const Digest& identity, ItemLayout pages, ItemLayout states)
    : lock_(folder),
      pages_(folder, "pages", identity, std::move(pages)),
      states_(folder, "states", identity, std::move(states)) {}

// An evicted entry stays on disk until its place is reused, so it may be there twice.
StoredPrefixes PrefixDisk::list() const {
  StoredPrefixes stored;
  std::vector<DiskItems::Listed> pages = pages_.list();
  std::ranges::sort(pages, {}, [](const auto& page) { return std::pair(page.label.depth, -page.written_at); });
  std::map<Digest, int32_t> places;
  for (const auto& [item, label, written_at] : pages) {
    const auto parent = places.find(label.parent);
    if (label.depth > 1 && parent == places.end()) continue;
    if (!places.emplace(label.key(), static_cast<int32_t>(stored.pages.size())).second) continue;
    stored.pages.push_back({item, label.depth > 1 ? parent->second : kNone, label.parent, label.tokens, written_at});
  }

  std::vector<DiskItems::Listed> states = states_.list();
  std::ranges::sort(states, std::greater(), &DiskItems::Listed::written_at);
  for (const DiskItems::Listed& state : states) {
    if (const auto page = places.extract(state.label.key())) stored.states.push_back({state.item, page.mapped()});
  }
  std::ranges::reverse(stored.states);
  return stored;
}

std::vector<PageLabel> label_pages(const Digest& salt, std::span<const TokenId> tokens) {
  std::vector<PageLabel> labels;
  labels.reserve(tokens.size() / kPageTokens);
  for (; tokens.size() >= kPageTokens; tokens = tokens.subspan(kPageTokens)) {
    PageLabel label{.parent = labels.empty() ? salt : labels.back().key(), .depth = std::ssize(labels) + 1};
    std::ranges::copy(tokens.first<kPageTokens>(), label.tokens.begin());
    labels.push_back(label);
  }
  return labels;
}

}  // namespace moat
