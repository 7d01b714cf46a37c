#include "acl/npu.h"

#include <pthread.h>

#include <atomic>
#include <condition_variable>
#include <map>
#include <mutex>

namespace jax_cann {
namespace {

struct Process {
  std::mutex mutex;
  bool initialised = false;
  bool initialised_first = false;
  std::map<int, aclrtContext> contexts;
  bool closing = false;
  int threads_in_scope = 0;
  std::condition_variable idle;
};

Process& TheProcess() {
  static auto* process = new Process;
  return *process;
}

std::atomic<bool> forked_after_init{false};
thread_local int scope_depth = 0;

// In the child of a fork, the mutex may be held by a thread that no longer exists.
std::unique_lock<std::mutex> LockInitialised() {
  if (forked_after_init) {
    throw Error(
        "CANN cannot be used in a process that was forked after its parent had used it. Start "
        "workers with multiprocessing's \"spawn\" method.");
  }
  Process& process = TheProcess();
  std::unique_lock lock(process.mutex);
  if (process.closing && scope_depth == 0) throw Error("CANN is shut down: Python is exiting.");
  if (!process.initialised) {
    aclError status = Cann().aclInit(nullptr);
    if (status != ACL_ERROR_REPEAT_INITIALIZE) Check(status, "aclInit");
    process.initialised = true;
    process.initialised_first = status == ACL_SUCCESS;
    pthread_atfork(nullptr, nullptr, [] { forked_after_init = true; });
  }
  return lock;
}

aclrtContext CurrentContext() {
  aclrtContext context = nullptr;
  aclError status = Cann().aclrtGetCurrentContext(&context);
  if (status == ACL_ERROR_RT_CONTEXT_NULL) {
    Cann().aclGetRecentErrMsg();  // Or the message would be blamed on a later failure.
    return nullptr;
  }
  Check(status, "aclrtGetCurrentContext");
  return context;
}

// Each aclrtSetDevice raises a reference count, so it is called once for each NPU.
aclrtContext DefaultContext(int ordinal) {
  ACL_CALL(aclrtSetDevice, ordinal);
  try {
    aclrtContext context = nullptr;
    ACL_CALL(aclrtGetCurrentContext, &context);
    return context;
  } catch (const Error&) {
    Cann().aclrtResetDevice(ordinal);
    throw;
  }
}

}  // namespace

int NpuCount() {
  auto lock = LockInitialised();
  uint32_t count = 0;
  ACL_CALL(aclrtGetDeviceCount, &count);
  return static_cast<int>(count);
}

std::string SocName() {
  auto lock = LockInitialised();
  const char* name = Cann().aclrtGetSocName();
  return name ? name : "unknown chip";
}

ContextScope::ContextScope(int ordinal) {
  Process& process = TheProcess();
  auto lock = LockInitialised();
  aclrtContext current = CurrentContext();
  auto found = process.contexts.find(ordinal);
  if (found == process.contexts.end()) {
    found = process.contexts.emplace(ordinal, DefaultContext(ordinal)).first;
  } else if (found->second != current) {
    ACL_CALL(aclrtSetCurrentContext, found->second);
  }
  if (found->second != current) previous_ = current;
  if (scope_depth++ == 0) ++process.threads_in_scope;
}

ContextScope::~ContextScope() {
  if (previous_) Cann().aclrtSetCurrentContext(previous_);
  if (--scope_depth > 0) return;
  Process& process = TheProcess();
  std::lock_guard lock(process.mutex);
  if (--process.threads_in_scope == 0) process.idle.notify_all();
}

int NpuInUse() {
  auto lock = LockInitialised();
  return TheProcess().contexts.empty() ? 0 : TheProcess().contexts.begin()->first;
}

bool Saturates(int ordinal) {
  ContextScope scope(ordinal);
  aclrtFloatOverflowMode mode;
  ACL_CALL(aclrtGetDeviceSatMode, &mode);
  return mode == ACL_RT_OVERFLOW_MODE_SATURATION;
}

void Shutdown(void (*release)()) {
  if (forked_after_init) return;
  Process& process = TheProcess();
  {
    std::unique_lock lock(process.mutex);
    if (!process.initialised || process.closing) return;
    process.closing = true;
    process.idle.wait(lock, [&] { return process.threads_in_scope == 0; });
  }
  ++scope_depth;
  release();
  --scope_depth;
  const Api& cann = Cann();
  for (const auto& [ordinal, context] : process.contexts) cann.aclrtResetDevice(ordinal);
  // aclFinalize ends CANN for every library in the process, so it is for whoever came first.
  uint64_t others = 0;
  if (cann.aclFinalizeReference) {
    cann.aclFinalizeReference(&others);
  } else if (process.initialised_first) {
    cann.aclFinalize();
  }
}

}  // namespace jax_cann
