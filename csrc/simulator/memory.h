// Device memory. Its addresses lie outside the host's address space and are never reused, so the
// host cannot read it, and every stale or stray pointer is recognised.
#pragma once

#include <cstdlib>

#include "simulator/state.h"

namespace jax_cann::simulator {

// What fresh memory and a used workspace hold. In every type it is a huge finite number, which
// cannot pass for a zero or for an intended NaN.
inline constexpr int kPoison = 0x7a;

inline constexpr int kHost = -1;

struct Allocation {
  ~Allocation() { std::free(bytes); }
  int device = kHost;
  size_t size = 0;
  char* bytes = nullptr;
  bool freed = false;
};

// Part of an allocation, which it keeps readable. Pageable host memory has no `allocation`.
struct Region {
  std::shared_ptr<Allocation> allocation;
  char* data;
};

// The bytes behind a kernel's access. A bad access is a misuse and a fault.
Region KernelAccess(int device, uintptr_t address, size_t size, const char* what);

}  // namespace jax_cann::simulator
