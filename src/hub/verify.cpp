#include "hub/verify.h"

#include <fstream>

#include "base/error.h"
#include "checkpoint/config_file.h"
#include "checkpoint/safetensors.h"
#include "checkpoint/shard_index.h"
#include "hub/cache.h"
#include "hub/checksum.h"
#include "hub/model_files.h"
#include "hub/names.h"
#include "hub/parallel.h"
#include "hub/progress.h"

namespace moat::hub {
namespace {

namespace fs = std::filesystem;

struct Check {
  std::string name;
  int64_t bytes = 0;     // -1 if it is missing
  std::string checksum;  // empty if none is known
  bool matches = false;
};

std::string recorded_checksum(const fs::path& folder, const std::string& name) {
  std::error_code not_a_link;
  std::string checksum = fs::read_symlink(folder / name, not_a_link).filename();
  if (not_a_link) {
    // Left by `hf download --local-dir`.
    std::string commit;
    std::ifstream(folder / ".cache/huggingface/download" / (name + ".metadata")) >> commit >> checksum;
  }
  return is_sha1(checksum) || is_sha256(checksum) ? checksum : "";
}

std::vector<Check> plan_checks(const fs::path& folder, const Listing* listing) {
  std::vector<Check> checks;
  const auto add = [&](const std::string& name, bool is_needed) {
    const bool is_listed = listing != nullptr && listing->contains(name);
    if (!is_needed && !is_listed && !fs::exists(fs::symlink_status(folder / name))) return;
    checks.push_back({name, bytes_at(folder / name),
                      is_listed            ? listing->at(name).checksum()
                      : listing == nullptr ? recorded_checksum(folder, name)
                                           : ""});
  };
  for (const char* name : kSmallFiles) add(name, false);
  add(kShardIndexFile, false);
  if (fs::exists(folder / kShardIndexFile)) {
    for (const std::string& name : read_shard_names(folder / kShardIndexFile)) add(name, true);
  } else {
    add(kSingleShardFile, true);
  }
  return checks;
}

void compare(const fs::path& folder, std::vector<Check>& checks, bool draws_bar) {
  const auto can_compare = [](const Check& check) { return check.bytes >= 0 && !check.checksum.empty(); };
  int64_t total_bytes = 0;
  for (const Check& check : checks) total_bytes += can_compare(check) ? check.bytes : 0;
  Progress progress("checking", 0, total_bytes, draws_bar);
  for_each_file(checks.size(), [&](size_t index, const std::stop_token&) {
    Check& check = checks[index];
    if (!can_compare(check)) return;
    Checksum checksum(check.checksum, check.bytes);
    checksum.add_file(folder / check.name, [&](int64_t bytes) { progress.add(bytes); });
    check.matches = checksum.matches();
  });
}

}  // namespace

bool verify_folder(const fs::path& folder, const Listing* listing, bool draws_bar, std::ostream& out) {
  read_config_file(folder);
  std::vector<Check> checks = plan_checks(folder, listing);
  compare(folder, checks, draws_bar);

  int faults = 0;
  int unknown = 0;
  for (const Check& check : checks) {
    if (check.matches) {
      out << "ok       " << check.name << '\n';
    } else if (check.bytes < 0) {
      out << "MISSING  " << check.name << '\n';
      ++faults;
    } else if (!check.checksum.empty()) {
      out << "DIFFERS  " << check.name << ": remove " << fs::canonical(folder / check.name).string()
          << " and download it again\n";
      ++faults;
    } else {
      out << "present  " << check.name << '\n';
      ++unknown;
    }
  }
  if (faults > 0) {
    out << fmt::format("{} of {} files are missing or differ.\n", faults, checks.size());
    return false;
  }
  const Checkpoint has_whole_shards(folder);
  out << fmt::format("Every shard has its full length, and {} of {} files match a checksum.{}\n",
                     checks.size() - unknown, checks.size(),
                     unknown > 0 && listing == nullptr ? " For the others, add --against OWNER/NAME." : "");
  return true;
}

}  // namespace moat::hub
