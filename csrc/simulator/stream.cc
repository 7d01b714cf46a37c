#include "simulator/stream.h"

#include <chrono>
#include <condition_variable>
#include <thread>
#include <utility>

#include "simulator/api.h"
#include "simulator/call.h"

namespace jax_cann::simulator {

using Clock = std::chrono::steady_clock;

struct Event {
  uint32_t flags;
  std::shared_ptr<Stream> stream = nullptr;  // Null until it is recorded.
  uint64_t position = 0;
  std::optional<Clock::time_point> first_poll = {};
};

namespace {

// The host stalls when a stream's queue is full.
constexpr uint64_t kQueueDepth = 2048;

std::condition_variable_any& TaskFinished() {
  static auto* condition = new std::condition_variable_any;
  return *condition;
}

std::chrono::milliseconds WaitTime() { return std::chrono::milliseconds(TheState().wait_ms); }

// It rereads the setting, so that a test can hold a wait for as long as it likes.
void Linger() {
  for (const auto start = Clock::now(); Clock::now() - start < WaitTime();) {
    Unlocked unlocked;
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
}

}  // namespace

void Stream::Enqueue(std::function<void()> task) {
  tasks_.push_back(std::move(task));
  if (++submitted > kQueueDepth) RunUntil(submitted - kQueueDepth);
}

void Stream::RunUntil(uint64_t count) {
  while (finished < count) {
    if (running_) {
      TaskFinished().wait(TheState().mutex);
      continue;
    }
    const std::function<void()> task = std::move(tasks_.front());
    tasks_.pop_front();
    running_ = true;
    try {
      task();
    } catch (const Failure& failure) {
      if (failure.misuse) NoteMisuse(failure.message);
      fault_ = Failure{failure.code, failure.message};
    } catch (const std::bad_alloc&) {
      fault_ = Failure{ACL_ERROR_RT_INTERNAL_ERROR, "the simulator ran out of host memory"};
    }
    running_ = false;
    ++finished;
    TaskFinished().notify_all();
  }
}

void Stream::Synchronize() {
  const uint64_t count = submitted;
  Linger();
  RunUntil(count);
  if (fault_) throw *std::exchange(fault_, std::nullopt);
}

std::shared_ptr<Stream> AnyStream(aclrtStream handle) {
  Context& context = CurrentContext();
  auto stream = handle ? TheState().streams.Get(handle) : context.default_stream;
  Trace("device", stream->device);
  Trace("stream", reinterpret_cast<uintptr_t>(handle));
  return stream;
}

std::shared_ptr<Stream> OwnStream(aclrtStream handle) {
  auto stream = AnyStream(handle);
  if (stream->context != CurrentContext().handle) {
    Misuse(ACL_ERROR_RT_STREAM_CONTEXT, "the stream is not in the current context");
  }
  return stream;
}

void aclrtCreateStream(aclrtStream* handle) {
  aclrtStream& result = Out(handle);
  const Context& context = CurrentContext();
  Trace("device", context.device);
  result = TheState().streams.Add(std::make_shared<Stream>(context.handle, context.device));
}

void aclrtDestroyStream(aclrtStream handle) {
  auto stream = OwnStream(handle);
  TheState().streams.Take(handle);
  stream->RunUntil(stream->submitted);
}

void aclrtSynchronizeStream(aclrtStream handle) { AnyStream(handle)->Synchronize(); }

// It runs nothing, and reports no fault.
void aclrtStreamQuery(aclrtStream handle, aclrtStreamStatus* status) {
  const auto stream = AnyStream(handle);
  const bool idle = stream->finished == stream->submitted;
  Out(status) = idle ? ACL_STREAM_STATUS_COMPLETE : ACL_STREAM_STATUS_NOT_READY;
}

void aclrtCreateEventExWithFlag(aclrtEvent* handle, uint32_t flags) {
  aclrtEvent& result = Out(handle);
  CurrentContext();
  result = TheState().events.Add(std::make_shared<Event>(Event{flags}));
}

void aclrtCreateEvent(aclrtEvent* handle) { aclrtCreateEventExWithFlag(handle, ACL_EVENT_SYNC); }

void aclrtDestroyEvent(aclrtEvent handle) { TheState().events.Take(handle); }

void aclrtRecordEvent(aclrtEvent handle, aclrtStream on) {
  auto stream = OwnStream(on);
  Event& event = *TheState().events.Get(handle);
  event = {event.flags, stream, stream->submitted};
}

// The first poll finds pending work not ready, and a later one runs it.
void aclrtQueryEventStatus(aclrtEvent handle, aclrtEventRecordedStatus* status) {
  Event& event = *TheState().events.Get(handle);
  Out(status) = ACL_EVENT_RECORDED_STATUS_NOT_READY;
  if (auto stream = event.stream; stream && stream->finished < event.position) {
    if (!event.first_poll) {
      event.first_poll = Clock::now();
      return;
    }
    if (Clock::now() - *event.first_poll < WaitTime()) return;
    stream->RunUntil(event.position);
  }
  *status = ACL_EVENT_RECORDED_STATUS_COMPLETE;
}

void aclrtSynchronizeEvent(aclrtEvent handle) {
  const Event event = *TheState().events.Get(handle);
  Linger();
  if (event.stream) event.stream->RunUntil(event.position);
}

void aclrtStreamWaitEvent(aclrtStream waiting, aclrtEvent handle) {
  auto stream = OwnStream(waiting);
  const Event event = *TheState().events.Get(handle);
  if (!(event.flags & ACL_EVENT_SYNC)) {
    Misuse(ACL_ERROR_RT_FEATURE_NOT_SUPPORT, "the event was created without ACL_EVENT_SYNC");
  }
  if (event.stream && event.stream != stream) {
    stream->Enqueue([event] { event.stream->RunUntil(event.position); });
  }
}

}  // namespace jax_cann::simulator
