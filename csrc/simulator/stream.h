// Contexts, and streams whose work is put off until somebody waits for it.
#pragma once

#include <deque>
#include <functional>
#include <optional>

#include "simulator/state.h"

namespace jax_cann::simulator {

struct Stream {
  Stream(aclrtContext context, int device) : context(context), device(device) {}

  // The task is called with the state's mutex held. A Failure from it is a fault on the device.
  void Enqueue(std::function<void()> task);
  // Runs tasks, or waits for the thread that is running them, until `count` have finished.
  void RunUntil(uint64_t count);
  // Finishes everything, and reports the last fault, once. Nothing else reports a fault: the
  // tasks behind it still run, and the events behind it complete.
  void Synchronize();

  const aclrtContext context;
  const int device;
  uint64_t submitted = 0, finished = 0;

 private:
  std::deque<std::function<void()>> tasks_;
  bool running_ = false;
  std::optional<Failure> fault_;
};

struct Context {
  aclrtContext handle;
  int device;
  std::shared_ptr<Stream> default_stream;
};

// The calling thread's.
Context& CurrentContext();
// Null means the current context's default stream.
std::shared_ptr<Stream> AnyStream(aclrtStream handle);
// The same, where the stream must belong to the current context.
std::shared_ptr<Stream> OwnStream(aclrtStream handle);

// Checks a pointer through which a call returns its result.
template <typename T>
T& Out(T* pointer) {
  if (!pointer) Misuse(ACL_ERROR_INVALID_PARAM, "a pointer for a result is null");
  return *pointer;
}

}  // namespace jax_cann::simulator
