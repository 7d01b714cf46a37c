// The prototypes of the CANN functions that we call, apart from operators. They are lists, so that
// the loader and `make check-abi` read the same text: X(result, name, parameters...).
#pragma once

// In libacl_rt.so, or libascendcl.so before CANN 8.5.
#define ACL_RUNTIME_FUNCTIONS(X)                                                \
  X(aclError, aclInit, const char*)                                             \
  X(aclError, aclFinalize, void)                                                \
  X(const char*, aclGetRecentErrMsg, void)                                      \
  X(aclError, aclrtGetDeviceCount, uint32_t*)                                   \
  X(const char*, aclrtGetSocName, void)                                         \
  X(aclError, aclrtSetDevice, int32_t)                                          \
  X(aclError, aclrtResetDevice, int32_t)                                        \
  X(aclError, aclrtGetDeviceSatMode, aclrtFloatOverflowMode*)                   \
  X(aclError, aclrtGetCurrentContext, aclrtContext*)                            \
  X(aclError, aclrtSetCurrentContext, aclrtContext)                             \
  X(aclError, aclrtCreateStream, aclrtStream*)                                  \
  X(aclError, aclrtDestroyStream, aclrtStream)                                  \
  X(aclError, aclrtSynchronizeStream, aclrtStream)                              \
  X(aclError, aclrtStreamQuery, aclrtStream, aclrtStreamStatus*)                \
  X(aclError, aclrtMalloc, void**, size_t, aclrtMemMallocPolicy)                \
  X(aclError, aclrtFree, void*)                                                 \
  X(aclError, aclrtMallocHost, void**, size_t)                                  \
  X(aclError, aclrtFreeHost, void*)                                             \
  X(aclError, aclrtGetMemInfo, aclrtMemAttr, size_t*, size_t*)                  \
  X(aclError, aclrtMemcpy, void*, size_t, const void*, size_t, aclrtMemcpyKind) \
  X(aclError, aclrtMemcpyAsync, void*, size_t, const void*, size_t, aclrtMemcpyKind, aclrtStream)

// In the same library, in recent releases only.
#define ACL_OPTIONAL_FUNCTIONS(X)              \
  X(aclError, aclFinalizeReference, uint64_t*) \
  X(aclError, aclsysGetVersionStr, char*, char*)

// In libnnopbase.so. Destroying a tensor list destroys its tensors too.
#define ACL_BASE_FUNCTIONS(X)                                                                    \
  X(aclTensor*, aclCreateTensor, const int64_t*, uint64_t, aclDataType, const int64_t*, int64_t, \
    aclFormat, const int64_t*, uint64_t, void*)                                                  \
  X(aclnnStatus, aclDestroyTensor, const aclTensor*)                                             \
  X(aclTensorList*, aclCreateTensorList, const aclTensor* const*, uint64_t)                      \
  X(aclnnStatus, aclDestroyTensorList, const aclTensorList*)                                     \
  X(aclScalar*, aclCreateScalar, void*, aclDataType)                                             \
  X(aclnnStatus, aclDestroyScalar, const aclScalar*)                                             \
  X(aclIntArray*, aclCreateIntArray, const int64_t*, uint64_t)                                   \
  X(aclnnStatus, aclDestroyIntArray, const aclIntArray*)                                         \
  X(aclnnStatus, aclDestroyAclOpExecutor, aclOpExecutor*)
