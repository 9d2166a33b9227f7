#pragma once

#include <filesystem>
#include <memory>

namespace moat {

// While it lives, records the GPU's kernels as they really run, in graphs too, and keeps the latest step of each kind.
// At its end it writes them as a trace that Perfetto opens, with each step's time by kernel. Only one may exist, it
// must be made before the back end, and it exists only if MOAT_HAS_CUDA is defined.
class StepTrace {
 public:
  explicit StepTrace(const std::filesystem::path& file);
  StepTrace(const StepTrace&) = delete;
  StepTrace& operator=(const StepTrace&) = delete;
  ~StepTrace();

 private:
  struct Recorder;
  std::unique_ptr<Recorder> recorder_;
};

}  // namespace moat
