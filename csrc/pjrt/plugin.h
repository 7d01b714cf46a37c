// The objects behind PJRT's handles, and one `Serve` for each call in abi.h.
#pragma once

#include "pjrt/abi.h"
#include "pjrt/plan.h"

namespace jax_cann::pjrt {

// What JAX loads. `compiler` serves every program of the process.
const Table& LoadPlugin(Compiler compiler);
const Compiler& TheCompiler();

// A `Serve` reports a failure by throwing.
#define CALL(name, position, fields) void Serve(name& call);
CANN_PJRT_CALLS(CALL, UNUSED)
#undef CALL

inline constexpr std::string_view kMemoryKind = "device";

inline void SetText(std::string_view text, const char*& data, size_t& size) {
  data = text.data();
  size = text.size();
}

template <typename T>
void SetList(const std::vector<T>& list, const T*& data, size_t& size) {
  data = list.data();
  size = list.size();
}

struct Memory {
  const MemoryMethods* methods;
  Device* device;
};

// An NPU, which is also its own description.
struct Device {
  int ordinal;
  std::string kind;
  std::string name;   // Its repr.
  std::string label;  // Its str.
  Memory* memory;
  std::mutex mutex;
  std::map<const void*, std::shared_ptr<void>> memory_user_data;
};

// It is never destroyed, because arrays can outlive JAX's client.
struct Client {
  std::vector<Device*> devices;
  std::vector<Memory*> memories;
};

// Completes when the ticket's work has, and `then` has run. With no stream it is complete already.
struct Event {
  Stream* stream = nullptr;
  Ticket ticket;
  std::function<void()> then;
};

// An array's memory, and the work that writes it.
struct Contents {
  Allocation memory;
  Ticket ticket;
};

ElementType ElementTypeNamed(std::string_view numpy_name);

struct Buffer {
  Buffer(Device* device, ElementType type, Dims dims, Contents contents);

  // Throws if the buffer has been deleted.
  Contents Share();
  void Delete();
  bool IsDeleted();

  Device* const device;
  const ElementType type;
  const Dims dims;
  const size_t bytes;

 private:
  std::mutex mutex_;
  std::optional<Contents> contents_;
};

}  // namespace jax_cann::pjrt
