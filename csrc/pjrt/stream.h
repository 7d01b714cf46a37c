// The one stream of a cann device: queuing work, waiting for it, and knowing what a fault spoiled.
//
// Only aclrtSynchronizeStream reports a kernel's fault. A wait for an event can succeed after one.
// So a result is known to be good once a wait for the whole stream has succeeded, and a fault
// spoils all the results that were queued since the last such wait.
#pragma once

#include <atomic>
#include <condition_variable>
#include <deque>
#include <functional>
#include <optional>

#include "acl/queue.h"

namespace jax_cann::pjrt {

// Whoever holds the only reference may overwrite the memory. Null for an empty array.
using Allocation = std::shared_ptr<void>;

// The work between two faults.
struct Epoch {
  uint64_t verified = 0;  // The number of the last submission that is known to be good.
  std::optional<Error> fault;
};

// Stands for a submission in the arrays that it wrote.
struct Ticket {
  std::shared_ptr<Epoch> epoch;
  uint64_t number = 0;
  std::shared_ptr<const std::string> program;  // Null for an upload.
};

// No lock here is held while Python runs, so a caller may hold the GIL.
class Stream {
 public:
  // The NPU's stream, which is created at first use and lives as long as the process.
  static Stream& Of(int ordinal);
  // Null if the NPU has not been used.
  static Stream* Existing(int ordinal);
  // At exit: closes every queue, and frees the streams' host memory.
  static void CloseAll();

  Queue& queue() { return queue_; }

  // Whether `Wait` would return at once.
  bool Poll(const Ticket& ticket);
  void Wait(const Ticket& ticket);
  // Throws if a fault that is already known has spoiled the ticket's arrays.
  void Check(const Ticket& ticket);
  bool IsSpoiled(const Ticket& ticket);
  // Waits for the ticket, then copies past the stream.
  void Download(const Ticket& ticket, void* host, const void* device, size_t bytes);
  // Runs `task` on the stream's own thread, where it may wait. It must not throw.
  void Defer(std::function<void()> task);

 private:
  friend class Submission;
  explicit Stream(int ordinal);
  bool IsSettled(const Ticket& ticket);
  bool IsSpoiledLocked(const Ticket& ticket) const;
  // Throws a fault, once it is recorded.
  void Synchronize(bool only_if_idle = false);
  void Settle(bool only_if_idle);
  [[noreturn]] void RunDeferred();

  Queue& queue_;

  std::mutex submit_mutex_;  // Taken before the others. It guards the staging area.
  char* staging_ = nullptr;
  size_t staged_ = 0;

  std::mutex wait_mutex_;  // So that a fault is recorded before a later wait can succeed.

  std::mutex mutex_;  // Guards the rest, and the epochs.
  std::shared_ptr<Epoch> epoch_ = std::make_shared<Epoch>();
  uint64_t submitted_ = 0;
  uint64_t settled_ = 0;
  std::deque<std::function<void()>> deferred_;
  std::condition_variable has_deferred_;
  bool has_thread_ = false;
};

// One thread's turn at queuing work.
class Submission {
 public:
  explicit Submission(int ordinal, std::shared_ptr<const std::string> program = nullptr);

  Stream& stream() { return stream_; }
  Allocation Allocate(size_t bytes);
  Allocation Duplicate(const Allocation& source, size_t bytes);
  // The host's bytes are not needed after the call.
  Allocation Upload(const void* host, size_t bytes);
  // The ticket for what has been queued so far.
  Ticket Finish();

  // Lets other threads queue work while `task` waits or runs Python.
  template <typename Task>
  void Yield(Task task) {
    lock_.unlock();
    task();
    lock_.lock();
  }

 private:
  ContextScope scope_;
  Stream& stream_;
  std::unique_lock<std::mutex> lock_;
  Ticket ticket_;
};

}  // namespace jax_cann::pjrt
