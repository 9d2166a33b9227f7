#include "cluster/roster.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <climits>
#include <numeric>

#include "cluster/messages.h"

namespace moat::cluster {
namespace {

struct Address {
  int32_t process;
  std::array<char, HOST_NAME_MAX + 1> host;
};

}  // namespace

Roster::Roster(Mailbox& mailbox, Tag tag) : all_(mailbox.size()) {
  std::iota(all_.begin(), all_.end(), 0);
  Address own{.process = getpid(), .host = {}};
  gethostname(own.host.data(), own.host.size() - 1);
  for (const Message& message : mailbox.exchange(all_, tag, value_message(own))) {
    const auto address = value_of<Address>(message);
    hosts_.emplace_back(address.host.data());
    processes_.push_back(address.process);
  }
}

std::vector<int32_t> Roster::on_host_of(int32_t rank) const {
  std::vector<int32_t> ranks;
  std::ranges::copy_if(all_, std::back_inserter(ranks), [&](int32_t other) { return hosts_[other] == hosts_[rank]; });
  return ranks;
}

std::string Roster::describe(int32_t rank) const {
  return fmt::format("rank {} (process {} on {})", rank, processes_[rank], hosts_[rank]);
}

}  // namespace moat::cluster
