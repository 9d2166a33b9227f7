#include "backend/gpu/cuda/side_stream.h"

#include "backend/gpu/runtime/check.h"
#include "backend/gpu/runtime/handles.h"

namespace moat::gpu {
namespace {

class CudaSideStream final : public SideStream {
 public:
  explicit CudaSideStream(const Gpu& gpu) : gpu_(gpu) {
    select_gpu(gpu.index);
    cudaStream_t stream = nullptr;
    check_cuda(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "make a stream");
    stream_.reset(stream);
    cudaEvent_t event = nullptr;
    check_cuda(cudaEventCreateWithFlags(&event, cudaEventDisableTiming), "make an event");
    event_.reset(event);
  }

  void* handle() const override { return stream_.get(); }
  void fork() override { order(static_cast<cudaStream_t>(gpu_.stream), stream_.get()); }
  void join() override { order(stream_.get(), static_cast<cudaStream_t>(gpu_.stream)); }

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
