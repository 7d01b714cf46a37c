#include "simulator/memory.h"

#include <cstring>

#include "simulator/api.h"
#include "simulator/call.h"
#include "simulator/stream.h"

namespace jax_cann::simulator {
namespace {

constexpr uintptr_t kDeviceBase = uintptr_t{1} << 55;
constexpr size_t kAlignment = 64;

size_t RoundUp(size_t size) { return (size + kAlignment - 1) / kAlignment * kAlignment; }
uintptr_t Address(const void* pointer) { return reinterpret_cast<uintptr_t>(pointer); }
int DeviceOf(const Region& region) { return region.allocation ? region.allocation->device : kHost; }

std::shared_ptr<Allocation> Allocate(int device, size_t size) {
  if (size == 0) Misuse(ACL_ERROR_INVALID_PARAM, "the size is 0");
  auto allocation = std::make_shared<Allocation>();
  allocation->device = device;
  allocation->size = size;
  Unlocked unlocked;
  if (size < kDeviceBase) {
    allocation->bytes = static_cast<char*>(std::aligned_alloc(kAlignment, RoundUp(size)));
  }
  if (!allocation->bytes) Fail(ACL_ERROR_RT_MEMORY_ALLOCATION, "the host is out of memory");
  std::memset(allocation->bytes, kPoison, size);
  return allocation;
}

// Waits for nothing: queued work that still uses the memory faults when it runs.
std::shared_ptr<Allocation> Free(Allocations& allocations, void* pointer) {
  if (!pointer) Misuse(ACL_ERROR_INVALID_PARAM, "the pointer is null");
  auto node = allocations.extract(Address(pointer));
  if (!node) Misuse(ACL_ERROR_RT_PARAM_INVALID, "the pointer was already freed, or not allocated");
  node.mapped()->freed = true;
  Trace("bytes", node.mapped()->size);
  return node.mapped();
}

Region Locate(uintptr_t address, size_t size, int code, const char* what) {
  const bool on_device = address >= kDeviceBase;
  const Allocations& all = on_device ? TheState().device_memory : TheState().pinned_memory;
  if (auto after = all.upper_bound(address); after != all.begin()) {
    const auto& [start, allocation] = *std::prev(after);
    if (const size_t offset = address - start; offset < allocation->size) {
      if (size <= allocation->size - offset) return {allocation, allocation->bytes + offset};
      Misuse(code, what, " is out of bounds: ", size, " bytes at offset ", offset,
             " of an allocation of ", allocation->size);
    }
  }
  if (on_device) Misuse(code, what, " is in memory that was freed, or never allocated");
  return {nullptr, reinterpret_cast<char*>(address)};
}

Region CopyAccess(const void* pointer, size_t limit, size_t size, const char* what) {
  if (!pointer) Misuse(ACL_ERROR_INVALID_PARAM, what, " is null");
  if (size > limit) Misuse(ACL_ERROR_RT_PARAM_INVALID, size, " bytes do not fit in ", limit);
  return Locate(Address(pointer), size, ACL_ERROR_RT_PARAM_INVALID, what);
}

void RequireLive(const Region& region) {
  if (region.allocation && region.allocation->freed) {
    Misuse(ACL_ERROR_RT_INTERNAL_ERROR, "a queued transfer uses memory that was freed");
  }
}

struct Transfer {
  Transfer(void* destination, size_t limit, const void* source, size_t size)
      : to(CopyAccess(destination, limit, size, "the destination")),
        from(CopyAccess(source, size, size, "the source")),
        size(size) {
    static constexpr const char* kKinds[] = {"host_to_host", "host_to_device", "device_to_host",
                                             "device_to_device"};
    Trace("bytes", size);
    Trace("kind", kKinds[Kind()]);
    if (Kind() == ACL_MEMCPY_DEVICE_TO_DEVICE && DeviceOf(to) != DeviceOf(from)) {
      Misuse(ACL_ERROR_RT_PARAM_INVALID, "a copy between two devices needs peer access");
    }
  }

  int Kind() const { return (DeviceOf(to) != kHost) + 2 * (DeviceOf(from) != kHost); }
  bool Contradicts(int kind) const { return kind <= ACL_MEMCPY_DEVICE_TO_DEVICE && kind != Kind(); }

  void operator()() const {
    RequireLive(to), RequireLive(from);
    Unlocked unlocked;
    std::memmove(to.data, from.data, size);
  }

  Region to, from;
  size_t size;
};

auto Fill(void* pointer, size_t limit, int32_t value, size_t size) {
  Trace("bytes", size);
  return [value, size, to = CopyAccess(pointer, limit, size, "the destination")] {
    RequireLive(to);
    Unlocked unlocked;
    std::memset(to.data, value, size);
  };
}

constexpr char kWrongKind[] = "the kind of copy contradicts the addresses";

}  // namespace

Region KernelAccess(int device, uintptr_t address, size_t size, const char* what) {
  constexpr int kFault = ACL_ERROR_RT_VECTOR_CORE_EXCEPTION;
  Region region = Locate(address, size, kFault, what);
  if (DeviceOf(region) != device) Misuse(kFault, what, " is not in the memory of device ", device);
  return region;
}

void aclrtMalloc(void** pointer, size_t size, aclrtMemMallocPolicy) {
  static uintptr_t next_address = kDeviceBase + kAlignment;
  State& state = TheState();
  void*& result = Out(pointer);
  const int ordinal = CurrentContext().device;
  Trace("device", ordinal);
  Trace("bytes", size);
  size_t& used = state.devices[ordinal].bytes;
  auto require_room = [&] {
    if (size <= state.capacity && used <= state.capacity - size) return;
    Fail(ACL_ERROR_RT_MEMORY_ALLOCATION, "out of memory: ", size, " bytes were asked for, with ",
         used, " of ", state.capacity, " in use");
  };
  require_room();
  auto allocation = Allocate(ordinal, size);
  require_room();  // Another thread may have allocated meanwhile.
  state.device_memory[next_address] = allocation;
  result = reinterpret_cast<void*>(next_address);
  next_address += 2 * RoundUp(size);  // The gap keeps an overrun out of the next allocation.
  used += size;
  state.peak_bytes = std::max(state.peak_bytes, state.bytes += size);
}

void aclrtFree(void* pointer) {
  State& state = TheState();
  auto allocation = Free(state.device_memory, pointer);
  Trace("device", allocation->device);
  state.devices[allocation->device].bytes -= allocation->size;
  state.bytes -= allocation->size;
}

void aclrtMallocHost(void** pointer, size_t size) {
  void*& result = Out(pointer);
  CurrentContext();
  Trace("bytes", size);
  auto allocation = Allocate(kHost, size);
  result = allocation->bytes;
  TheState().pinned_memory[Address(result)] = allocation;
}

void aclrtFreeHost(void* pointer) { Free(TheState().pinned_memory, pointer); }

void aclrtGetMemInfo(aclrtMemAttr, size_t* free, size_t* total) {
  State& state = TheState();
  const size_t used = state.devices[CurrentContext().device].bytes;
  Out(free) = state.capacity - std::min(used, state.capacity);
  Out(total) = state.capacity;
}

// Waits for no stream. CANN takes the direction from the addresses, whatever `kind` says.
void aclrtMemcpy(void* to, size_t limit, const void* from, size_t size, aclrtMemcpyKind kind) {
  if (size == 0) return;
  Trace("device", CurrentContext().device);
  const Transfer transfer(to, limit, from, size);
  if (transfer.Contradicts(kind)) NoteMisuse(kWrongKind);
  transfer();
}

void aclrtMemcpyAsync(void* to, size_t limit, const void* from, size_t size, aclrtMemcpyKind kind,
                      aclrtStream handle) {
  if (size == 0) return;
  auto stream = OwnStream(handle);
  const Transfer transfer(to, limit, from, size);
  if (transfer.Contradicts(kind)) Misuse(ACL_ERROR_RT_PARAM_INVALID, kWrongKind);
  const int device = std::max(DeviceOf(transfer.to), DeviceOf(transfer.from));
  if (device == kHost) Misuse(ACL_ERROR_RT_FEATURE_NOT_SUPPORT, "both addresses are the host's");
  if (device != stream->device)
    Misuse(ACL_ERROR_RT_PARAM_INVALID, "the stream is another device's");
  const bool pageable = !transfer.to.allocation || !transfer.from.allocation;
  Trace("pageable", pageable);
  if (!pageable) return stream->Enqueue(transfer);
  stream->Synchronize();  // So an earlier fault is reported here, and the copy is not made.
  transfer();
}

void aclrtMemset(void* pointer, size_t limit, int32_t value, size_t size) {
  Trace("device", CurrentContext().device);
  Fill(pointer, limit, value, size)();
}

void aclrtMemsetAsync(void* pointer, size_t limit, int32_t value, size_t size, aclrtStream handle) {
  OwnStream(handle)->Enqueue(Fill(pointer, limit, value, size));
}

}  // namespace jax_cann::simulator
