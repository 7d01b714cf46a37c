#include "pjrt/stream.h"

#include <algorithm>
#include <cstring>
#include <thread>
#include <utility>

namespace jax_cann::pjrt {
namespace {

// A copy from pageable memory waits for the stream, so uploads pass through a pinned area. It is
// filled from front to back, and the stream is waited for only when it is full.
constexpr size_t kStagingBytes = 16 << 20;
constexpr size_t kStagingAlignment = 64;

struct Streams {
  std::mutex mutex;
  std::map<int, Stream*> of;
};

Streams& TheStreams() {
  static auto* streams = new Streams;
  return *streams;
}

// By default a stream carries on after these, so the copies around the kernel are still made.
bool IsKernelFault(const Error& error) {
  return error.code == ACL_ERROR_RT_AICORE_EXCEPTION ||
         error.code == ACL_ERROR_RT_VECTOR_CORE_EXCEPTION;
}

}  // namespace

Stream::Stream(int ordinal) : queue_(Queue::Create(ordinal, [this] { Synchronize(); })) {}

Stream& Stream::Of(int ordinal) {
  std::lock_guard lock(TheStreams().mutex);
  Stream*& stream = TheStreams().of[ordinal];
  if (!stream) stream = new Stream(ordinal);
  return *stream;
}

Stream* Stream::Existing(int ordinal) {
  std::lock_guard lock(TheStreams().mutex);
  return TheStreams().of[ordinal];
}

void Stream::CloseAll() {
  Queue::CloseAll();
  std::lock_guard lock(TheStreams().mutex);
  for (auto [ordinal, stream] : TheStreams().of) {
    if (!stream || !stream->staging_) continue;
    try {
      ContextScope scope(ordinal);
      Cann().aclrtFreeHost(stream->staging_);
    } catch (const Error&) {
      // The process is exiting.
    }
  }
}

void Stream::Synchronize(bool only_if_idle) {
  std::unique_lock waiting(wait_mutex_, std::try_to_lock);
  if (!waiting && only_if_idle) return;
  if (!waiting) waiting.lock();
  std::unique_lock lock(mutex_);
  const uint64_t last = submitted_;
  lock.unlock();
  try {
    aclrtStreamStatus status = ACL_STREAM_STATUS_COMPLETE;
    if (only_if_idle) ACL_CALL(aclrtStreamQuery, queue_.stream(), &status);
    if (status != ACL_STREAM_STATUS_COMPLETE) return;
    queue_.Synchronize();
  } catch (const Error& error) {
    lock.lock();
    settled_ = last;
    std::exchange(epoch_, std::make_shared<Epoch>())->fault = error;
    throw;
  }
  lock.lock();
  settled_ = epoch_->verified = last;
}

void Stream::Settle(bool only_if_idle) {
  try {
    Synchronize(only_if_idle);
  } catch (const Error&) {
    // It is now in the epoch, for the arrays that it spoiled.
  }
}

bool Stream::IsSpoiledLocked(const Ticket& ticket) const {
  const Epoch& epoch = *ticket.epoch;
  return epoch.fault && ticket.number > epoch.verified &&
         (ticket.program || !IsKernelFault(*epoch.fault));
}

bool Stream::IsSpoiled(const Ticket& ticket) {
  std::lock_guard lock(mutex_);
  return IsSpoiledLocked(ticket);
}

bool Stream::IsSettled(const Ticket& ticket) {
  std::lock_guard lock(mutex_);
  return ticket.number <= settled_ || IsSpoiledLocked(ticket);
}

void Stream::Check(const Ticket& ticket) {
  if (!IsSpoiled(ticket)) return;
  const Error& fault = *ticket.epoch->fault;
  throw Error("NPU " + std::to_string(queue_.ordinal()) + " failed in " +
                  (ticket.program ? *ticket.program : "an upload") +
                  ", or in other work queued since the last wait: " + fault.what() +
                  "\nCompute the array again. To find the call, block on each result in turn.",
              fault.code);
}

bool Stream::Poll(const Ticket& ticket) {
  ContextScope scope(queue_.ordinal());
  if (!IsSettled(ticket)) Settle(/*only_if_idle=*/true);
  return IsSettled(ticket);
}

void Stream::Wait(const Ticket& ticket) {
  ContextScope scope(queue_.ordinal());
  while (!IsSettled(ticket)) Settle(/*only_if_idle=*/false);
  Check(ticket);
}

void Stream::Download(const Ticket& ticket, void* host, const void* device, size_t bytes) {
  ContextScope scope(queue_.ordinal());
  Wait(ticket);
  if (bytes > 0) ACL_CALL(aclrtMemcpy, host, bytes, device, bytes, ACL_MEMCPY_DEVICE_TO_HOST);
}

void Stream::Defer(std::function<void()> task) {
  std::lock_guard lock(mutex_);
  if (!has_thread_) std::thread([this] { RunDeferred(); }).detach();
  has_thread_ = true;
  deferred_.push_back(std::move(task));
  has_deferred_.notify_one();
}

void Stream::RunDeferred() {
  while (true) {
    std::unique_lock lock(mutex_);
    has_deferred_.wait(lock, [&] { return !deferred_.empty(); });
    std::function<void()> task = std::move(deferred_.front());
    deferred_.pop_front();
    lock.unlock();
    task();
  }
}

Submission::Submission(int ordinal, std::shared_ptr<const std::string> program)
    : scope_(ordinal), stream_(Stream::Of(ordinal)), lock_(stream_.submit_mutex_) {
  std::lock_guard lock(stream_.mutex_);
  ticket_ = {stream_.epoch_, 0, std::move(program)};
}

Ticket Submission::Finish() {
  std::lock_guard lock(stream_.mutex_);
  ticket_.number = ++stream_.submitted_;
  return ticket_;
}

Allocation Submission::Allocate(size_t bytes) { return stream_.queue_.Allocate(bytes); }

Allocation Submission::Duplicate(const Allocation& source, size_t bytes) {
  Allocation copy = Allocate(bytes);
  if (bytes == 0) return copy;
  ACL_CALL(aclrtMemcpyAsync, copy.get(), bytes, source.get(), bytes, ACL_MEMCPY_DEVICE_TO_DEVICE,
           stream_.queue_.stream());
  return copy;
}

Allocation Submission::Upload(const void* host, size_t bytes) {
  Allocation device = Allocate(bytes);
  if (bytes > 0 && !stream_.staging_) {
    void* staging = nullptr;
    ACL_CALL(aclrtMallocHost, &staging, kStagingBytes);
    stream_.staging_ = static_cast<char*>(staging);
  }
  for (size_t done = 0; done < bytes; done += kStagingBytes) {
    const size_t count = std::min(bytes - done, kStagingBytes);
    if (stream_.staged_ + count > kStagingBytes) {
      try {
        stream_.Synchronize();
      } catch (const Error& error) {
        if (!IsKernelFault(error)) throw;
      }
      stream_.staged_ = 0;
    }
    char* pinned = stream_.staging_ + stream_.staged_;
    stream_.staged_ += (count + kStagingAlignment - 1) / kStagingAlignment * kStagingAlignment;
    std::memcpy(pinned, static_cast<const char*>(host) + done, count);
    ACL_CALL(aclrtMemcpyAsync, static_cast<char*>(device.get()) + done, count, pinned, count,
             ACL_MEMCPY_HOST_TO_DEVICE, stream_.queue_.stream());
  }
  return device;
}

}  // namespace jax_cann::pjrt
