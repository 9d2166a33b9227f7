#pragma once

#include <functional>
#include <stop_token>

#include "hub/listing.h"
#include "hub/settings.h"

namespace moat::hub {

// The hub's routes for one model. Each call tries again after a failure that may pass, and in the end throws an
// InputError that names the cause. Several threads may call at once.
class Client {
 public:
  Client(Settings settings, std::string model);

  // The commit that a branch or a tag stands for now.
  std::string resolve(const std::string& revision, bool retries) const;
  Listing list(const std::string& commit) const;
  // Passes on the bytes from `offset` to the end, in order and each once.
  void download(const std::string& commit, const std::string& path, int64_t offset,
                const std::function<void(std::string_view)>& on_data, const std::stop_token& stop) const;

 private:
  struct Page {
    std::string body;
    std::string link;  // that header
  };
  Page get_page(const std::string& route, const std::string& subject, int attempts) const;

  Settings settings_;
  std::string model_;
};

}  // namespace moat::hub
