#pragma once

#include <string>
#include <vector>

#include "cluster/mailbox.h"

namespace moat::cluster {

// Where every rank runs.
class Roster {
 public:
  // Every rank makes one at the same point.
  Roster(Mailbox& mailbox, Tag tag);

  const std::vector<int32_t>& all() const { return all_; }
  // The ranks on the same host as `rank`, in rising order.
  std::vector<int32_t> on_host_of(int32_t rank) const;
  const std::string& host(int32_t rank) const { return hosts_[rank]; }
  int32_t process(int32_t rank) const { return processes_[rank]; }
  // As in "rank 9 (process 4120 on node2)".
  std::string describe(int32_t rank) const;

 private:
  std::vector<int32_t> all_;
  std::vector<std::string> hosts_;
  std::vector<int32_t> processes_;
};

}  // namespace moat::cluster
