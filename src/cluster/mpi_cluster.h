#pragma once

#include "cluster/watchdog.h"
#include "ops/transport.h"

namespace moat {

// The ranks that a launcher such as mpirun has started. Every rank makes one, and then calls use_device and, at the
// end, finish. If any rank fails, a watchdog ends every process soon after.
class MpiCluster final : public Cluster {
 public:
  // A rank has stalled if it is silent for that long, or if a step on GPUs makes no progress.
  explicit MpiCluster(double stall_seconds);

  const cluster::Roster& roster() const { return roster_; }
  // This rank's place among those on its host.
  Shard local_shard() const;

  // `gpu_id` is the same for ranks that share a GPU. A rank on the CPU has no id and no transport.
  void use_device(const std::string& gpu_id, std::unique_ptr<Transport> transport);

  int32_t rank() const override { return mailbox_.rank(); }
  int32_t size() const override { return mailbox_.size(); }
  int32_t ranks_on_device() const override { return ranks_on_device_; }
  int32_t ranks_on_host() const override { return local_shard().count; }
  void allow_slow_steps() override;

  void send(int32_t to, Message message) override;
  std::optional<Message> try_receive(int32_t from) override;
  Message receive(int32_t from) override;

  Collectives make_collectives(int32_t group, int64_t max_bytes, Backend& backend);
  std::unique_ptr<Communicator> make_communicator(int32_t group, int64_t max_bytes, Backend& backend) override;
  std::unique_ptr<StageLink> make_stage_link(int32_t stage_ranks, Backend& backend) override;

  void note_steps(int64_t queued, int64_t ended) override { watchdog_->note_steps(queued, ended); }
  void check() override { mailbox_.check(); }

  // Any thread may call these four.
  std::optional<std::string> failure() const;
  // The launcher has begun to kill the ranks. If that is because one has died, it is named in time.
  void expect_death() { watchdog_->expect_death(); }
  // End every rank's process, with status 1 or 0, unless a rank has failed already.
  [[noreturn]] void fail(std::string_view reason);
  [[noreturn]] void quit();

  // Waits for every rank to get here. All that the cluster made must be gone.
  void finish();

 private:
  // The ranks that give the same `group`.
  std::vector<int32_t> members_of(int32_t group);
  RankGroup describe_group(const std::vector<int32_t>& members);
  [[noreturn]] void end(cluster::Verdict verdict);

  const double stall_seconds_;
  cluster::Mailbox mailbox_;
  const cluster::Roster roster_;
  cluster::Tag next_tag_;
  int32_t ranks_on_device_ = 1;
  std::atomic<std::shared_ptr<Transport>> transport_;  // the watchdog's thread aborts it
  std::optional<cluster::Watchdog> watchdog_;
};

}  // namespace moat
