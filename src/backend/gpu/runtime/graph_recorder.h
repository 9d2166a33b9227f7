#pragma once

#include <vector>

#include "backend/gpu/gpu.h"
#include "backend/gpu/runtime/handles.h"
#include "ops/device.h"

namespace moat::gpu {

// Records a GPU's stream from its construction on, as segments with work for the host between them.
class GraphRecorder {
 public:
  explicit GraphRecorder(const Gpu& gpu);
  GraphRecorder(const GraphRecorder&) = delete;
  GraphRecorder& operator=(const GraphRecorder&) = delete;
  ~GraphRecorder();

  void cut(std::function<void()> host_work);
  std::unique_ptr<Graph> finish();

  struct Segment {
    OwnedGraphExec graph;
    std::function<void()> then;  // empty after the last
  };

 private:
  void begin_segment();
  void end_segment(std::function<void()> then);

  Gpu gpu_;
  bool is_recording_ = false;
  std::vector<Segment> segments_;
};

}  // namespace moat::gpu
