#include "backend/gpu/cuda/side_stream.h"

#include "backend/gpu/runtime/streams.h"

namespace moat::gpu {
namespace {

class CudaSideStream final : public SideStream {
 public:
  explicit CudaSideStream(const Gpu& gpu)
      : gpu_(gpu), stream_(new_stream(gpu.index)), event_(new_event(gpu.index, cudaEventDisableTiming)) {}

  void* handle() const override { return stream_.get(); }
  void fork() override { order(stream_of(gpu_), stream_.get()); }
  void join() override { order(stream_.get(), stream_of(gpu_)); }

 private:
  void order(cudaStream_t earlier, cudaStream_t later) {
    select_gpu(gpu_.index);
    check_cuda(cudaEventRecord(event_.get(), earlier), "record an event");
    check_cuda(cudaStreamWaitEvent(later, event_.get(), 0), "wait for an event");
  }

  Gpu gpu_;
  OwnedStream stream_;
  OwnedEvent event_;
};

}  // namespace

std::unique_ptr<SideStream> open_side_stream(const Gpu& gpu) { return std::make_unique<CudaSideStream>(gpu); }

}  // namespace moat::gpu
