#include "backend/gpu/runtime/graph_recorder.h"

#include "backend/gpu/runtime/streams.h"

namespace moat::gpu {
namespace {

class GpuGraph final : public Graph {
 public:
  GpuGraph(const Gpu& gpu, std::vector<GraphRecorder::Segment> segments) : gpu_(gpu), segments_(std::move(segments)) {}

  void replay() override {
    select_gpu(gpu_.index);
    for (const auto& [graph, then] : segments_) {
      check_cuda(cudaGraphLaunch(graph.get(), stream_of(gpu_)), "replay a graph");
      if (then) then();
    }
  }

 private:
  Gpu gpu_;
  std::vector<GraphRecorder::Segment> segments_;
};

}  // namespace

GraphRecorder::GraphRecorder(const Gpu& gpu) : gpu_(gpu) { begin_segment(); }

GraphRecorder::~GraphRecorder() {
  if (!is_recording_) return;
  cudaGraph_t recording = nullptr;
  static_cast<void>(cudaStreamEndCapture(stream_of(gpu_), &recording));
  const OwnedGraph abandoned(recording);
}

void GraphRecorder::cut(std::function<void()> host_work) {
  end_segment(std::move(host_work));
  begin_segment();
}

std::unique_ptr<Graph> GraphRecorder::finish() {
  end_segment(nullptr);
  return std::make_unique<GpuGraph>(gpu_, std::move(segments_));
}

void GraphRecorder::begin_segment() {
  select_gpu(gpu_.index);
  // Relaxed, so that a library may set itself up on its first call.
  check_cuda(cudaStreamBeginCapture(stream_of(gpu_), cudaStreamCaptureModeRelaxed), "start recording a graph");
  is_recording_ = true;
}

void GraphRecorder::end_segment(std::function<void()> then) {
  is_recording_ = false;
  cudaGraph_t recording = nullptr;
  const cudaError_t status = cudaStreamEndCapture(stream_of(gpu_), &recording);
  const OwnedGraph owner(recording);
  check_cuda(status, "record a graph");
  cudaGraphExec_t graph = nullptr;
  check_cuda(cudaGraphInstantiate(&graph, recording), "build a graph");
  segments_.push_back({OwnedGraphExec(graph), std::move(then)});
  // Otherwise the first replay would pay for this.
  check_cuda(cudaGraphUpload(graph, stream_of(gpu_)), "upload a graph");
}

}  // namespace moat::gpu
