#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

namespace moat::gpu {

struct KernelRun {
  const char* symbol = nullptr;  // mangled; it must outlive the profile
  int64_t blocks = 0;
  uint64_t start_ns = 0;
  uint64_t end_ns = 0;
};

// Cuts a stream of kernels into steps, and keeps the latest of each kind: steps are alike if their launches are.
class StepProfile {
 public:
  void add(const KernelRun& run);

  // In the Trace Event format. Each step's event carries its time by kernel. Kernels overlap, so each is charged from
  // the end of the one before to its own.
  std::string to_json() const;

 private:
  struct Kind {
    std::vector<KernelRun> latest;
    int64_t count = 0;
  };

  std::vector<KernelRun> current_;
  uint64_t current_signature_ = 0;
  std::map<uint64_t, Kind> kinds_;
};

}  // namespace moat::gpu
