// What a program on plain ACL expects, beyond the functions that this package calls.
#pragma once

#define SIMULATOR_EXTRA_FUNCTIONS(X)                                         \
  X(aclError, aclrtGetDevice, int32_t*)                                      \
  X(aclError, aclrtSynchronizeDevice, void)                                  \
  X(aclError, aclrtCreateContext, aclrtContext*, int32_t)                    \
  X(aclError, aclrtDestroyContext, aclrtContext)                             \
  X(aclError, aclrtMemset, void*, size_t, int32_t, size_t)                   \
  X(aclError, aclrtMemsetAsync, void*, size_t, int32_t, size_t, aclrtStream) \
  X(aclError, aclrtCreateEvent, aclrtEvent*)                                 \
  X(aclError, aclrtCreateEventExWithFlag, aclrtEvent*, uint32_t)             \
  X(aclError, aclrtDestroyEvent, aclrtEvent)                                 \
  X(aclError, aclrtRecordEvent, aclrtEvent, aclrtStream)                     \
  X(aclError, aclrtQueryEventStatus, aclrtEvent, aclrtEventRecordedStatus*)  \
  X(aclError, aclrtSynchronizeEvent, aclrtEvent)                             \
  X(aclError, aclrtStreamWaitEvent, aclrtStream, aclrtEvent)
