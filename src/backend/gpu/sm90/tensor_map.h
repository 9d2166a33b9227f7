#pragma once

#include <cuda.h>

#include "base/matrix.h"
#include "base/numbers.h"

namespace moat::gpu::sm90 {

// A panel is some rows of 128 bytes in shared memory, aligned to 1,024 bytes and swizzled: the 16-byte vector v of row
// r lies at v ^ (r % 8). TMA writes this layout and wgmma reads it.
inline constexpr int kPanelColumns = 64;
inline constexpr int kPanelAlignment = 1024;

// Describes a matrix for load_panel. What lies outside it reads as zeros. A kernel takes the map as a
// `const __grid_constant__` parameter.
CUtensorMap panel_map(Matrix<const Bf16> matrix, int panel_rows);

}  // namespace moat::gpu::sm90
