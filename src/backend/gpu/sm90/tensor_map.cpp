#include "backend/gpu/sm90/tensor_map.h"

#include <array>

#include "backend/gpu/runtime/check.h"

namespace moat::gpu::sm90 {
namespace {

// Asked of the runtime, since the program is not linked with the driver.
decltype(&cuTensorMapEncodeTiled) find_encoder() {
  constexpr const char* kName = "cuTensorMapEncodeTiled";
  void* function = nullptr;
#if CUDART_VERSION >= 12050
  constexpr unsigned kInterfaceVersion = 12000;
  const cudaError_t status = cudaGetDriverEntryPointByVersion(kName, &function, kInterfaceVersion, cudaEnableDefault);
#else
  const cudaError_t status = cudaGetDriverEntryPoint(kName, &function, cudaEnableDefault);
#endif
  check_cuda(status, "find the tensor map encoder");
  ensure(function != nullptr, "the CUDA driver has no {}", kName);
  return reinterpret_cast<decltype(&cuTensorMapEncodeTiled)>(function);
}

}  // namespace

CUtensorMap panel_map(Matrix<const Bf16> matrix, int panel_rows) {
  static const auto encode = find_encoder();
  const std::array sizes{static_cast<cuuint64_t>(matrix.cols), static_cast<cuuint64_t>(matrix.rows)};
  const cuuint64_t row_bytes = matrix.stride * sizeof(Bf16);
  const std::array box{cuuint32_t{kPanelColumns}, static_cast<cuuint32_t>(panel_rows)};
  const std::array<cuuint32_t, 2> steps{1, 1};
  CUtensorMap map{};
  const CUresult result =
      encode(&map, CU_TENSOR_MAP_DATA_TYPE_BFLOAT16, sizes.size(), const_cast<Bf16*>(matrix.data), sizes.data(),
             &row_bytes, box.data(), steps.data(), CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_128B,
             CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  ensure(result == CUDA_SUCCESS, "CUDA refused a tensor map of {} x {} values with a stride of {} (error {})",
         matrix.rows, matrix.cols, matrix.stride, static_cast<int>(result));
  return map;
}

}  // namespace moat::gpu::sm90
