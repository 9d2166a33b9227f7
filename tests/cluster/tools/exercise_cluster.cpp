// exercise_cluster SCENARIO RANKS: starts that many ranks, with no model, and exits with 0 if all went well.
#include <unistd.h>

#include <algorithm>
#include <map>

#include "base/error.h"
#include "base/random.h"
#include "cluster/launcher.h"
#include "cluster/mpi_cluster.h"
#include "ops/reference/backend.h"

namespace moat {
namespace {

using namespace std::chrono_literals;
constexpr double kStallSeconds = 2;

Bf16 term(int32_t rank, int64_t index) { return to_bf16(200 * random_uniform(rank, index) - 100); }

// Even and odd ranks form a group each.
void check_sum(Communicator& group, int32_t rank, int32_t count) {
  std::vector<Bf16> values(count);
  for (int32_t i = 0; i < count; ++i) values[i] = term(rank, i);
  group.all_reduce(dense_matrix(values.data(), 1, count));
  for (int32_t i = 0; i < count; ++i) {
    float sum = 0;
    for (int32_t member = 0; member < group.shard().count; ++member) sum += to_float(term(2 * member + rank % 2, i));
    ensure(values[i].bits == to_bf16(sum).bits, "sum {} of {} is wrong", i, count);
  }
}

void check_gather(Communicator& group, int32_t rows, int32_t width) {
  const int32_t columns = width * group.shard().count;
  std::vector<int32_t> values(size_t{1} * rows * (columns + 3), -1);
  const Matrix<int32_t> matrix{values.data(), rows, columns, columns + 3};
  for (int32_t row = 0; row < rows; ++row) {
    for (int32_t i = 0; i < width; ++i)
      group.own_columns(matrix).at(row, i) = row * columns + group.shard().rank * width + i;
  }
  group.all_gather(matrix);
  for (int32_t row = 0; row < rows; ++row) {
    for (int32_t i = 0; i < matrix.stride; ++i) {
      ensure(matrix.at(row, i) == (i < columns ? row * columns + i : -1), "row {} of {} was gathered wrongly", row,
             rows);
    }
  }
}

void collectives(MpiCluster& cluster, Backend& backend) {
  const auto group = cluster.make_communicator(cluster.rank() % 2, kGiB, backend);
  for (const int32_t count : {0, 1, 77, 70'001, 300'007}) check_sum(*group, cluster.rank(), count);
  for (const int32_t width : {1, 5, 7000}) check_gather(*group, /*rows=*/3, width);
}

void messages(MpiCluster& cluster, Backend& backend) {
  const auto link = cluster.make_stage_link(/*stage_ranks=*/1, backend);
  const std::vector<Message> sent = {Message(9 * kMiB, std::byte{1}), {}, Message(3, std::byte{2})};
  for (const Message& message : sent) {
    if (cluster.rank() == 0) cluster.send(1, message);
    if (cluster.rank() == 1) ensure(cluster.receive(0) == message, "a message changed or came out of order");
    Message passed = cluster.rank() == 0 ? message : Message(message.size());
    if (cluster.rank() > 0) link->receive(passed);
    if (cluster.rank() + 1 < cluster.size()) link->send(passed);
    ensure(passed == message, "a stage got other bytes than were sent");
  }
  ensure(!cluster.try_receive(0), "a message came that nobody sent");
}

// A long load, and then a long step that makes progress.
void slow(MpiCluster& cluster, Backend& backend) {
  if (cluster.rank() == 1) std::this_thread::sleep_for(3500ms);
  const auto group = cluster.make_communicator(cluster.rank() % 2, kGiB, backend);
  cluster.note_steps(1, 0);
  for (int32_t layer = 0; layer < 7; ++layer) {
    std::this_thread::sleep_for(500ms);
    check_sum(*group, cluster.rank(), 1);
  }
  cluster.note_steps(1, 1);
}

void hung_step(MpiCluster& cluster, Backend& backend) {
  const auto group = cluster.make_communicator(0, kGiB, backend);
  cluster.note_steps(1, 0);
  if (cluster.rank() == 2) pause();
  check_gather(*group, 1, 1);
}

void exception(MpiCluster& cluster, Backend& backend) {
  require(cluster.rank() != 2, "its disk is full");
  cluster.make_communicator(0, kGiB, backend);
}

}  // namespace
}  // namespace moat

int main(int argc, char** argv) {
  using namespace moat;
  const auto arguments = cluster::adopt_parent();
  if (!arguments) return argc == 3 ? cluster::run_local_ranks(std::stoi(argv[2]), /*drains=*/false) : 2;

  const std::map<std::string, void (*)(MpiCluster&, Backend&)> scenarios = {
      {"collectives", collectives}, {"messages", messages},   {"slow", slow},
      {"hung_step", hung_step},     {"exception", exception},
  };
  MpiCluster cluster(kStallSeconds);
  try {
    Backend backend = make_reference_backend();
    scenarios.at(arguments->front())(cluster, backend);
    cluster.finish();
  } catch (const std::exception& error) {
    cluster.fail(error.what());
  }
}
