// The staged route: XLA FFI handlers for the CPU that copy to an NPU, launch, and copy back.
#pragma once

#include "ops/kernels.h"
#include "xla/ffi/api/c_api.h"

namespace jax_cann {

// The handler of Kernel::All()[index].
XLA_FFI_Handler* StagedHandler(size_t index);

// Throws unless phase 1 accepts this call. The arrays' `data` is ignored.
void Probe(const Kernel& kernel, std::vector<DeviceArray> operands, DeviceArray result,
           std::vector<int64_t> attributes);

}  // namespace jax_cann
