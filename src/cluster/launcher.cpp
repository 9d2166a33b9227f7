#include "cluster/launcher.h"

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <chrono>
#include <csignal>
#include <cstring>
#include <filesystem>
#include <fstream>

#include "base/error.h"

namespace moat::cluster {
namespace {

constexpr const char* kParentVariable = "MOAT_PARENT";
constexpr int kGreeting = SIGUSR2;
// mpirun needs 2 s to end the other ranks once rank 0 has gone, but it has been known to hang.
constexpr std::chrono::seconds kLauncherPatience{4};

std::optional<int32_t> number_in(const char* variable) {
  const char* text = std::getenv(variable);
  return text == nullptr ? std::nullopt : std::optional(static_cast<int32_t>(std::strtol(text, nullptr, 10)));
}

// The terminal behind one of the parent's standard streams, opened anew; or -1.
int open_parents_terminal(int stream) {
  const std::optional<int32_t> parent = number_in(kParentVariable);
  if (!parent) return -1;
  const std::string path = fmt::format("/proc/{}/fd/{}", *parent, stream);
  if (std::error_code ignored; !std::filesystem::is_character_file(path, ignored)) return -1;
  const int file = open(path.c_str(), O_WRONLY | O_NOCTTY);
  if (file < 0 || isatty(file) != 0) return file;
  close(file);
  return -1;
}

void prepare_environment() {
  // Inside a Slurm job, mpirun would spread the ranks over its nodes.
  unsetenv("SLURM_JOBID");
  unsetenv("SLURM_NODELIST");
  // The user's own settings come first.
  for (const auto& [name, value] : {
           std::pair{"OMPI_MCA_pml", "ob1"},  // shared memory alone, with no search for network cards
           {"OMPI_MCA_btl", "self,vader"},
           {"OMPI_MCA_plm_rsh_agent", "false"},               // ssh need not be installed
           {"OMPI_MCA_mpi_yield_when_idle", "0"},             // moat does its own waiting
           {"OMPI_MCA_odls_base_cutoff", "65536"},            // a rank would die with a thread that had started it
           {"OMPI_MCA_orte_allowed_exit_without_sync", "1"},  // as when loading is interrupted
       }) {
    setenv(name, value, /*replace=*/0);
  }
  setenv(kParentVariable, std::to_string(getpid()).c_str(), /*replace=*/1);
}

// mpirun inherits the blocked signals, which it would otherwise answer by killing every rank.
pid_t start_mpirun(int32_t ranks, bool reads_input) {
  prepare_environment();
  const std::string count = std::to_string(ranks);
  const std::string program = std::filesystem::read_symlink("/proc/self/exe");
  // The ranks read their arguments from this process, because mpirun would take some of them, such as ":", as its own.
  const std::vector<const char*> command = {"mpirun",
                                            "--quiet",
                                            "--allow-run-as-root",
                                            "--oversubscribe",
                                            "--bind-to",
                                            "none",
                                            "--stdin",
                                            reads_input ? "0" : "none",
                                            "-n",
                                            count.c_str(),
                                            program.c_str(),
                                            "rank",
                                            nullptr};
  const pid_t parent = getpid();
  const pid_t child = fork();
  ensure(child >= 0, "cannot start a process: {}", std::strerror(errno));
  if (child > 0) return child;

  prctl(PR_SET_PDEATHSIG, SIGKILL);
  if (getppid() != parent) std::_Exit(1);
  sigset_t ends_of_children{};
  sigaddset(&ends_of_children, SIGCHLD);
  sigprocmask(SIG_UNBLOCK, &ends_of_children, nullptr);
  execvp(command[0], const_cast<char* const*>(command.data()));
  fmt::print(stderr, "moat: cannot run mpirun, which starts the ranks: {}; install Open MPI (openmpi-bin)\n",
             std::strerror(errno));
  std::_Exit(1);
}

sigset_t block_parents_signals() {
  sigset_t signals{};
  sigemptyset(&signals);
  for (const int signal : {SIGINT, SIGTERM, SIGHUP, SIGCHLD, kGreeting}) sigaddset(&signals, signal);
  sigprocmask(SIG_BLOCK, &signals, nullptr);
  // Under nohup, a hang-up stays blocked for good.
  struct sigaction on_hang_up{};
  sigaction(SIGHUP, nullptr, &on_hang_up);
  if (on_hang_up.sa_handler == SIG_IGN) sigdelset(&signals, SIGHUP);
  std::signal(SIGCHLD, SIG_DFL);
  return signals;
}

// Returns the status to exit with, when mpirun has ended or should.
int supervise(pid_t mpirun, const sigset_t& signals, bool drains) {
  pid_t first_rank = 0;
  int unsent_stops = 0;
  for (auto first_rank_seen = std::chrono::steady_clock::now();;) {
    constexpr timespec kPeriod{.tv_sec = 0, .tv_nsec = 250'000'000};
    siginfo_t info{};
    const int signal = sigtimedwait(&signals, &info, &kPeriod);
    if (signal == kGreeting && first_rank == 0) first_rank = info.si_pid;
    if (signal == SIGINT || signal == SIGTERM || signal == SIGHUP) {
      if (!drains || signal == SIGHUP) return 128 + signal;
      // Before the greeting there is nothing to drain, so whoever insists need not wait for it.
      if (++unsent_stops > 1) return 0;
    }
    for (; first_rank != 0 && unsent_stops > 0; --unsent_stops) kill(first_rank, relay_signal());

    siginfo_t end{};
    if (waitid(P_PID, mpirun, &end, WEXITED | WNOHANG | WNOWAIT) == 0 && end.si_pid != 0) {
      return end.si_code == CLD_EXITED && end.si_status == 0 ? 0 : 1;
    }
    const auto now = std::chrono::steady_clock::now();
    if (first_rank == 0 || kill(first_rank, 0) == 0) first_rank_seen = now;
    if (now - first_rank_seen > kLauncherPatience) return 1;
  }
}

}  // namespace

std::optional<Shard> launched_place() {
  if (const auto size = number_in("OMPI_COMM_WORLD_SIZE")) {
    return Shard{number_in("OMPI_COMM_WORLD_RANK").value_or(0), *size};
  }
  // A lone task of srun, such as an interactive shell, is free to start ranks of its own.
  for (const auto& [rank, count] : {std::pair{"PMI_RANK", "PMI_SIZE"}, {"SLURM_PROCID", "SLURM_STEP_NUM_TASKS"}}) {
    if (const int32_t size = number_in(count).value_or(1); size > 1) return Shard{number_in(rank).value_or(0), size};
  }
  return std::nullopt;
}

double launchers_grace_seconds() {
  constexpr double kUnderMpirun = 0.5;  // SIGKILL follows in 1 s
  constexpr double kUnderSlurm = 25;    // KillWait is 30 s by default
  return number_in("OMPI_COMM_WORLD_SIZE") ? kUnderMpirun : kUnderSlurm;
}

int run_local_ranks(int32_t ranks, bool drains) {
  const sigset_t signals = block_parents_signals();
  prctl(PR_SET_CHILD_SUBREAPER, 1);
  const pid_t mpirun = start_mpirun(ranks, /*reads_input=*/!drains);
  const int status = supervise(mpirun, signals, drains);
  kill(mpirun, SIGKILL);
  while (wait(nullptr) > 0) {
    // Ranks die with mpirun, and are then this process's children. Their GPUs are free once they are gone.
  }
  return status;
}

int relay_signal() { return SIGRTMIN; }

std::optional<std::vector<std::string>> adopt_parent() {
  const std::optional<int32_t> parent = number_in(kParentVariable);
  if (!parent) return std::nullopt;
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  // mpirun passes output on through pipes, which would cost a terminal its colours and progress bars.
  for (const int stream : {STDOUT_FILENO, STDERR_FILENO}) {
    if (const int terminal = open_parents_terminal(stream); terminal >= 0) {
      // The pipe is kept open, or mpirun would take the rank for ended and close its input.
      fcntl(stream, F_DUPFD_CLOEXEC, 0);
      dup2(terminal, stream);
      close(terminal);
    }
  }

  std::ifstream file(fmt::format("/proc/{}/cmdline", *parent));
  std::vector<std::string> arguments;
  for (std::string argument; std::getline(file, argument, '\0');) arguments.push_back(argument);
  require(arguments.size() > 1, "process {}, which {} names as this rank's parent, has gone", *parent, kParentVariable);
  arguments.erase(arguments.begin());
  return arguments;
}

void greet_parent() {
  if (const std::optional<int32_t> parent = number_in(kParentVariable)) kill(*parent, kGreeting);
}

bool is_input_typed() {
  const int terminal = open_parents_terminal(STDIN_FILENO);
  if (terminal >= 0) close(terminal);
  return terminal >= 0 || isatty(STDIN_FILENO) != 0;
}

}  // namespace moat::cluster
