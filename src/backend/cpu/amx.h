#pragma once

#include "backend/cpu/product.h"

// Products on the matrix units of Intel's server processors.
namespace moat::cpu::amx {

// Whether the processor has them for bf16, and the kernel lets this process use them. The products need both.
bool enable();

Bf16Product bf16_product();
Mxfp4Product mxfp4_product();

}  // namespace moat::cpu::amx
