// The part of CANN's C types and constants that we use. `make check-abi` compares them with the
// vendor's headers.
#pragma once

#include <cstddef>
#include <cstdint>

namespace jax_cann {

using aclError = int;
using aclnnStatus = int32_t;
using aclrtContext = void*;
using aclrtStream = void*;
using aclrtEvent = void*;
struct aclTensor;
struct aclTensorList;
struct aclScalar;
struct aclIntArray;
struct aclOpExecutor;

// X(constant, value, NumPy's name, bytes)
#define ACL_DATA_TYPES(X)                 \
  X(ACL_FLOAT, 0, "float32", 4)           \
  X(ACL_FLOAT16, 1, "float16", 2)         \
  X(ACL_INT8, 2, "int8", 1)               \
  X(ACL_INT32, 3, "int32", 4)             \
  X(ACL_UINT8, 4, "uint8", 1)             \
  X(ACL_INT16, 6, "int16", 2)             \
  X(ACL_UINT16, 7, "uint16", 2)           \
  X(ACL_UINT32, 8, "uint32", 4)           \
  X(ACL_INT64, 9, "int64", 8)             \
  X(ACL_UINT64, 10, "uint64", 8)          \
  X(ACL_DOUBLE, 11, "float64", 8)         \
  X(ACL_BOOL, 12, "bool", 1)              \
  X(ACL_COMPLEX64, 16, "complex64", 8)    \
  X(ACL_COMPLEX128, 17, "complex128", 16) \
  X(ACL_BF16, 27, "bfloat16", 2)

// X(constant, value)
#define ACL_STATUS_CODES(X)                     \
  X(ACL_SUCCESS, 0)                             \
  X(ACL_ERROR_INVALID_PARAM, 100000)            \
  X(ACL_ERROR_UNINITIALIZE, 100001)             \
  X(ACL_ERROR_REPEAT_INITIALIZE, 100002)        \
  X(ACL_ERROR_INVALID_FILE, 100003)             \
  X(ACL_ERROR_REPEAT_FINALIZE, 100037)          \
  X(ACL_ERROR_RT_PARAM_INVALID, 107000)         \
  X(ACL_ERROR_RT_INVALID_DEVICEID, 107001)      \
  X(ACL_ERROR_RT_CONTEXT_NULL, 107002)          \
  X(ACL_ERROR_RT_STREAM_CONTEXT, 107003)        \
  X(ACLNN_ERR_PARAM_NULLPTR, 161001)            \
  X(ACLNN_ERR_PARAM_INVALID, 161002)            \
  X(ACL_ERROR_RT_FEATURE_NOT_SUPPORT, 207000)   \
  X(ACL_ERROR_RT_MEMORY_ALLOCATION, 207001)     \
  X(ACL_ERROR_RT_NO_DEVICE, 207004)             \
  X(ACLNN_ERR_RUNTIME_ERROR, 361001)            \
  X(ACL_ERROR_RT_INTERNAL_ERROR, 507000)        \
  X(ACL_ERROR_RT_AICORE_EXCEPTION, 507015)      \
  X(ACL_ERROR_RT_VECTOR_CORE_EXCEPTION, 507035) \
  X(ACLNN_ERR_INNER, 561000)                    \
  X(ACLNN_ERR_INNER_TILING_ERROR, 561002)       \
  X(ACLNN_ERR_INNER_FIND_KERNEL_ERROR, 561003)  \
  X(ACLNN_ERR_INNER_NULLPTR, 561103)            \
  X(ACLNN_ERR_INNER_OPP_KERNEL_PKG_NOT_FOUND, 561112)

enum aclDataType : int {
#define X(constant, value, name, bytes) constant = value,
  ACL_DATA_TYPES(X)
#undef X
};

#define X(constant, value) inline constexpr aclError constant = value;
ACL_STATUS_CODES(X)
#undef X

enum aclFormat : int { ACL_FORMAT_ND = 2 };
enum aclrtMemMallocPolicy : int { ACL_MEM_MALLOC_HUGE_FIRST = 0 };
enum aclrtMemcpyKind : int {
  ACL_MEMCPY_HOST_TO_HOST = 0,
  ACL_MEMCPY_HOST_TO_DEVICE = 1,
  ACL_MEMCPY_DEVICE_TO_HOST = 2,
  ACL_MEMCPY_DEVICE_TO_DEVICE = 3,
};
enum aclrtMemAttr : int { ACL_HBM_MEM = 1 };
enum aclrtStreamStatus : int { ACL_STREAM_STATUS_COMPLETE = 0, ACL_STREAM_STATUS_NOT_READY = 1 };
enum aclrtEventRecordedStatus : int {
  ACL_EVENT_RECORDED_STATUS_NOT_READY = 0,
  ACL_EVENT_RECORDED_STATUS_COMPLETE = 1,
};
enum aclrtFloatOverflowMode : int {
  ACL_RT_OVERFLOW_MODE_SATURATION = 0,
  ACL_RT_OVERFLOW_MODE_INFNAN = 1,
};
inline constexpr uint32_t ACL_EVENT_SYNC = 0x1;
inline constexpr uint32_t ACL_EVENT_CAPTURE_STREAM_PROGRESS = 0x2;

}  // namespace jax_cann
