// The live objects of one kind. A handle is a number and not an address, and no number is given
// out twice, so a stale handle, or one of another kind, is always recognised.
#pragma once

#include <memory>
#include <vector>

#include "simulator/failure.h"

namespace jax_cann::simulator {

uintptr_t NextSerial();

template <typename T>
class Handles {
 public:
  // `code` is the status for a handle that is not live.
  Handles(const char* kind, int code) : kind_(kind), code_(code) {}

  template <typename Handle = void>
  Handle* Add(std::shared_ptr<T> object) {
    if (free_.empty()) {
      free_.push_back(slots_.size());
      slots_.emplace_back();
    }
    const size_t index = free_.back();
    free_.pop_back();
    auto* handle = reinterpret_cast<Handle*>(NextSerial() * kMaxLive + index);
    slots_[index] = {handle, std::move(object)};
    return handle;
  }

  bool Has(const void* handle) const {
    return handle && Index(handle) < slots_.size() && slots_[Index(handle)].handle == handle;
  }

  const std::shared_ptr<T>& Get(const void* handle) const {
    if (!Has(handle)) Misuse(code_, "the ", kind_, " was already released, or never created");
    return slots_[Index(handle)].object;
  }

  std::shared_ptr<T> Take(const void* handle) {
    Get(handle);
    free_.push_back(Index(handle));
    slots_[Index(handle)].handle = nullptr;
    return std::move(slots_[Index(handle)].object);
  }

  std::vector<const void*> All() const {
    std::vector<const void*> handles;
    for (const Slot& slot : slots_) {
      if (slot.handle) handles.push_back(slot.handle);
    }
    return handles;
  }

  size_t size() const { return slots_.size() - free_.size(); }

 private:
  static constexpr uintptr_t kMaxLive = 1 << 24;
  static size_t Index(const void* handle) { return reinterpret_cast<uintptr_t>(handle) % kMaxLive; }

  struct Slot {
    const void* handle = nullptr;
    std::shared_ptr<T> object;
  };
  const char* kind_;
  int code_;
  std::vector<Slot> slots_;
  std::vector<size_t> free_;
};

}  // namespace jax_cann::simulator
