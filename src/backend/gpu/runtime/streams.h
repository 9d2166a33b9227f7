#pragma once

#include "backend/gpu/gpu.h"
#include "backend/gpu/runtime/check.h"
#include "backend/gpu/runtime/handles.h"

namespace moat::gpu {

inline cudaStream_t stream_of(const Gpu& gpu) { return static_cast<cudaStream_t>(gpu.stream); }

inline OwnedStream new_stream(int32_t gpu_index) {
  select_gpu(gpu_index);
  cudaStream_t stream = nullptr;
  check_cuda(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "make a stream");
  return OwnedStream(stream);
}

inline OwnedEvent new_event(int32_t gpu_index, unsigned flags) {
  select_gpu(gpu_index);
  cudaEvent_t event = nullptr;
  check_cuda(cudaEventCreateWithFlags(&event, flags), "make an event");
  return OwnedEvent(event);
}

}  // namespace moat::gpu
