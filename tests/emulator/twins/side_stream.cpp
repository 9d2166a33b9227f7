#include "backend/gpu/cuda/side_stream.h"

namespace moat::gpu {

// The emulator runs one kernel at a time.
std::unique_ptr<SideStream> open_side_stream(const Gpu& /*gpu*/) { return nullptr; }

}  // namespace moat::gpu
