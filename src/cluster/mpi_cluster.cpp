#include "cluster/mpi_cluster.h"

#include <unistd.h>

#include <algorithm>
#include <cmath>

#include "base/log.h"
#include "base/stall.h"
#include "cluster/host_collectives.h"
#include "cluster/messages.h"

namespace moat {
namespace {

using namespace cluster;

constexpr Tag kSetUpTag = 0;
constexpr Tag kEngineTag = 1;
constexpr Tag kWatchdogTags = 2;
constexpr Tag kFirstFreeTag = 4;

}  // namespace

MpiCluster::MpiCluster(double stall_seconds)
    : stall_seconds_(stall_seconds), roster_(mailbox_, kSetUpTag), next_tag_(kFirstFreeTag) {
  Mailbox::silence_library();
  watchdog_.emplace(mailbox_, roster_, kWatchdogTags, stall_seconds, [this] {
    if (const auto transport = transport_.load()) transport->abort();
  });
}

Shard MpiCluster::local_shard() const {
  const std::vector<int32_t> local = roster_.on_host_of(rank());
  return {static_cast<int32_t>(std::ranges::find(local, rank()) - local.begin()), static_cast<int32_t>(local.size())};
}

void MpiCluster::use_device(const std::string& gpu_id, std::unique_ptr<Transport> transport) {
  const Message own = text_message(gpu_id);
  const std::vector<Message> ids = mailbox_.exchange(roster_.all(), kSetUpTag, own);
  for (const int32_t other : roster_.all()) {
    require(ids[other].empty() == ids[0].empty(), "{} has no usable GPU, but {} has; pass --device cuda to see why",
            roster_.describe(ids[0].empty() ? 0 : other), roster_.describe(ids[0].empty() ? other : 0));
  }
  ranks_on_device_ = transport ? static_cast<int32_t>(std::ranges::count(ids, own)) : local_shard().count;
  watchdog_->set_step_seconds(stall_seconds_);
  if (!transport) allow_slow_steps();
  transport_ = std::move(transport);
}

void MpiCluster::allow_slow_steps() { watchdog_->set_step_seconds(stall_seconds_ * kCpuStepAllowance); }

void MpiCluster::send(int32_t to, Message message) { mailbox_.send(to, kEngineTag, std::move(message)); }

std::optional<Message> MpiCluster::try_receive(int32_t from) { return mailbox_.try_receive(from, kEngineTag); }

Message MpiCluster::receive(int32_t from) { return mailbox_.receive(from, kEngineTag); }

std::vector<int32_t> MpiCluster::members_of(int32_t group) {
  const std::vector<Message> groups = mailbox_.exchange(roster_.all(), kSetUpTag, value_message(group));
  std::vector<int32_t> members = roster_.all();
  std::erase_if(members, [&](int32_t other) { return value_of<int32_t>(groups[other]) != group; });
  return members;
}

RankGroup MpiCluster::describe_group(const std::vector<int32_t>& members) {
  return {.shard = {static_cast<int32_t>(std::ranges::find(members, rank()) - members.begin()),
                    static_cast<int32_t>(members.size())},
          .is_on_one_host = std::ranges::includes(roster_.on_host_of(rank()), members),
          .exchange = [this, members](Message own) { return mailbox_.exchange(members, kSetUpTag, std::move(own)); },
          .check = [this] { check(); }};
}

Collectives MpiCluster::make_collectives(int32_t group, int64_t max_bytes, Backend& backend) {
  const Tag tag = next_tag_++;
  const std::vector<int32_t> members = members_of(group);
  if (members.size() == 1) return {std::make_unique<SingleRank>(), "nothing"};
  if (const auto transport = transport_.load()) {
    return transport->make_collectives(describe_group(members), max_bytes, *backend.device);
  }
  return {make_host_communicator(mailbox_, members, tag), Mailbox::library_name()};
}

std::unique_ptr<Communicator> MpiCluster::make_communicator(int32_t group, int64_t max_bytes, Backend& backend) {
  Collectives made = make_collectives(group, max_bytes, backend);
  if (const int32_t count = made.communicator->shard().count; count > 1) {
    log::info("Collectives among {} ranks go through {}", count, made.transport);
  }
  return std::move(made.communicator);
}

std::unique_ptr<StageLink> MpiCluster::make_stage_link(int32_t stage_ranks, Backend& backend) {
  const auto transport = transport_.load();
  if (!transport || stage_ranks == size()) return make_host_stage_link(mailbox_, stage_ranks, next_tag_++);
  return transport->make_stage_link(describe_group(members_of(rank() % stage_ranks)), *backend.device);
}

std::optional<std::string> MpiCluster::failure() const {
  const std::optional<Verdict> verdict = watchdog_->verdict();
  return verdict ? std::optional(verdict->reason) : std::nullopt;
}

void MpiCluster::fail(std::string_view reason) {
  end({.reason = fmt::format("{} failed: {}", roster_.describe(rank()), reason)});
}

void MpiCluster::quit() { end({.exit_status = 0, .reason = "the server was stopped"}); }

void MpiCluster::end(Verdict verdict) {
  ensure(watchdog_.has_value(), "{}", verdict.reason);
  watchdog_->report(std::move(verdict));
  while (true) pause();  // until the watchdog ends the process
}

void MpiCluster::finish() {
  if (rank() == 0) watchdog_->note_last_step();
  mailbox_.exchange(roster_.all(), kSetUpTag, {});
  watchdog_.reset();
  // The rest waits for other ranks with no deadline, so SIGALRM takes the watchdog's place.
  alarm(static_cast<unsigned>(std::ceil(stall_seconds_ * kCpuStepAllowance)));
  transport_.store(nullptr);
  mailbox_.finish();
  alarm(0);
}

}  // namespace moat
