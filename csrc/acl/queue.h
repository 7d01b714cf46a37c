// A stream on one NPU, and device memory that is reused in that stream's order.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <vector>

#include "acl/npu.h"

namespace jax_cann {

// Apart from releasing a Block, everything here needs a ContextScope for the queue's NPU.
class Queue {
 public:
  struct Release {
    Queue* queue = nullptr;
    size_t size = 0;
    void operator()(void* data) const;
  };
  // Device memory. It may be released while queued work still uses it, because its next user is
  // queued behind that work. So a copy that bypasses the stream needs an idle stream.
  using Block = std::unique_ptr<void, Release>;

  struct Usage {
    size_t in_use = 0;
    size_t peak_in_use = 0;
    size_t reserved = 0;  // In use or cached.
  };

  // A queue lives as long as the process, so that a Block can be released at any time.
  // An owner that keeps track of faults gives `wait`, which stands in for `Synchronize` when the
  // cache is emptied.
  static Queue& Create(int ordinal, std::function<void()> wait = nullptr);
  // Waits for every queue's work, and frees its stream and memory.
  static void CloseAll();

  int ordinal() const { return ordinal_; }
  aclrtStream stream() const { return stream_; }
  Usage usage();

  // Null for 0 bytes. If the NPU is full, it empties the cache and tries once more.
  Block Allocate(size_t bytes);
  void Synchronize();

 private:
  Queue(int ordinal, aclrtStream stream, std::function<void()> wait)
      : ordinal_(ordinal), stream_(stream), wait_(std::move(wait)) {}
  void EmptyCache();

  const int ordinal_;
  const aclrtStream stream_;
  const std::function<void()> wait_;
  std::mutex mutex_;
  std::map<size_t, std::vector<void*>> cache_;
  std::map<void*, size_t> allocations_;
  Usage usage_;
};

}  // namespace jax_cann
