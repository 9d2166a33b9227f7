#pragma once

#include <chrono>
#include <csignal>

namespace moat {

// Holds back the signals that stop a server until they are asked for. Threads inherit that, so one must precede them
// all. SIGUSR1 is among them because mpirun passes it on, whereas it answers SIGTERM by killing the ranks.
class StopSignals {
 public:
  StopSignals();

  // How often a stop has been asked for, after waiting at most `patience` for one more signal.
  int count(std::chrono::milliseconds patience = {});

  // Whether the process that started this one has sent SIGTERM.
  bool is_from_launcher() const { return is_from_launcher_; }

 private:
  sigset_t signals_{};
  // Apart, so that one signal to every process of a service counts once.
  int direct_ = 0;
  int relayed_ = 0;
  bool is_from_launcher_ = false;
};

}  // namespace moat
