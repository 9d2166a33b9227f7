#pragma once

#include "cluster/mailbox.h"

// For ranks whose device is the host, where an op has ended when its call returns.
namespace moat::cluster {

// `members` are ranks in rising order, this one among them. Sums are taken in fp32, in that order.
std::unique_ptr<Communicator> make_host_communicator(Mailbox& mailbox, std::vector<int32_t> members, Tag tag);

std::unique_ptr<StageLink> make_host_stage_link(Mailbox& mailbox, int32_t stage_ranks, Tag tag);

}  // namespace moat::cluster
