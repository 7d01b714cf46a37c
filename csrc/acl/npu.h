// CANN's process-wide state: initialisation, the NPUs' contexts, and shutdown.
#pragma once

#include <string>

#include "acl/library.h"

namespace jax_cann {

// These initialise CANN, but take no context.
int NpuCount();
std::string SocName();

// Makes an NPU's context current on this thread, creating it at first use. Afterwards the thread
// gets back the context that it had, which may be another library's.
class ContextScope {
 public:
  explicit ContextScope(int ordinal);
  ~ContextScope();
  ContextScope(const ContextScope&) = delete;
  ContextScope& operator=(const ContextScope&) = delete;

 private:
  aclrtContext previous_ = nullptr;
};

// An NPU that already has our context, or else 0.
int NpuInUse();

// Whether the NPU clamps overflows and has no inf or NaN.
bool Saturates(int ordinal);

// Waits for the scopes that are open, and refuses new ones. Then it runs `release`, in which
// scopes work again, and gives up the contexts and our hold on CANN.
void Shutdown(void (*release)());

}  // namespace jax_cann
