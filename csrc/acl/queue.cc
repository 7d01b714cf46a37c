#include "acl/queue.h"

#include <algorithm>

namespace jax_cann {
namespace {

struct Registry {
  std::mutex mutex;
  std::vector<Queue*> queues;
};

std::vector<Queue*> AllQueues(Queue* added = nullptr) {
  static auto* registry = new Registry;
  std::lock_guard lock(registry->mutex);
  if (added) registry->queues.push_back(added);
  return registry->queues;
}

// Eight sizes to each doubling: at most an eighth is wasted, and shapes that vary share blocks.
size_t SizeClass(size_t bytes) {
  size_t step = 512;
  while (step * 16 < bytes) step *= 2;
  return (bytes + step - 1) / step * step;
}

}  // namespace

Queue& Queue::Create(int ordinal, std::function<void()> wait) {
  aclrtStream stream = nullptr;
  ACL_CALL(aclrtCreateStream, &stream);
  return *AllQueues(new Queue(ordinal, stream, std::move(wait))).back();
}

void Queue::CloseAll() {
  for (Queue* queue : AllQueues()) {
    try {
      ContextScope scope(queue->ordinal_);
      Cann().aclrtSynchronizeStream(queue->stream_);
      std::lock_guard lock(queue->mutex_);
      for (const auto& [data, size] : queue->allocations_) Cann().aclrtFree(data);
      Cann().aclrtDestroyStream(queue->stream_);
    } catch (const Error&) {
      // The process is exiting, and the driver takes back what is left.
    }
  }
}

void Queue::Release::operator()(void* data) const {
  std::lock_guard lock(queue->mutex_);
  queue->cache_[size].push_back(data);
  queue->usage_.in_use -= size;
}

Queue::Usage Queue::usage() {
  std::lock_guard lock(mutex_);
  return usage_;
}

Queue::Block Queue::Allocate(size_t bytes) {
  if (bytes == 0) return {};
  const size_t size = SizeClass(bytes);
  std::lock_guard lock(mutex_);
  void* data = nullptr;
  if (std::vector<void*>& cached = cache_[size]; !cached.empty()) {
    data = cached.back();
    cached.pop_back();
  } else {
    aclError status = Cann().aclrtMalloc(&data, size, ACL_MEM_MALLOC_HUGE_FIRST);
    if (status == ACL_ERROR_RT_MEMORY_ALLOCATION && usage_.reserved > usage_.in_use) {
      Cann().aclGetRecentErrMsg();
      EmptyCache();
      status = Cann().aclrtMalloc(&data, size, ACL_MEM_MALLOC_HUGE_FIRST);
    }
    if (status != ACL_SUCCESS) {
      ThrowStatus(status, "aclrtMalloc of " + std::to_string(size) + " bytes, with " +
                              std::to_string(usage_.in_use) + " in use,");
    }
    allocations_.emplace(data, size);
    usage_.reserved += size;
  }
  usage_.in_use += size;
  usage_.peak_in_use = std::max(usage_.peak_in_use, usage_.in_use);
  return Block(data, Release{this, size});
}

void Queue::Synchronize() { ACL_CALL(aclrtSynchronizeStream, stream_); }

void Queue::EmptyCache() {
  // aclrtFree does not wait for the work that still uses a block.
  wait_ ? wait_() : Synchronize();
  for (auto& [size, blocks] : cache_) {
    for (; !blocks.empty(); blocks.pop_back()) {
      ACL_CALL(aclrtFree, blocks.back());
      allocations_.erase(blocks.back());
      usage_.reserved -= size;
    }
  }
}

}  // namespace jax_cann
