// What happens around every C call: locking, counting, ordered failures, messages and the trace.
#pragma once

#include "simulator/state.h"

namespace jax_cann::simulator {

class Call {
 public:
  explicit Call(Function& function);
  ~Call();

  // Runs `body`, or `instead` if this call was ordered to fail, and gives the status.
  template <typename Body, typename Instead>
  int Run(Body body, Instead instead) {
    try {
      const Failure* ordered = OrderedFailure();
      if (ordered) {
        instead();
        throw *ordered;
      }
      body();
    } catch (const Failure& failure) {
      Report(failure);
    }
    return status_;
  }

 private:
  friend void TraceJson(const char*, const std::string&);
  friend void NoteMisuse(const std::string&);
  const Failure* OrderedFailure();
  void Report(const Failure& failure);

  State& state_;
  std::lock_guard<std::mutex> lock_;
  Function& function_;
  int status_ = ACL_SUCCESS;
  std::string fields_;
};

std::string Quoted(std::string_view text);  // As a JSON string.

bool Tracing();
void TraceJson(const char* key, const std::string& json);

// Adds a field to the current call's line in the trace.
template <typename T>
void Trace(const char* key, const T& value) {
  if (!Tracing()) return;
  if constexpr (std::is_arithmetic_v<T>) {
    TraceJson(key, std::to_string(value));
  } else {
    TraceJson(key, Quoted(value));
  }
}

// Records and prints a broken rule, without failing the current call.
void NoteMisuse(const std::string& message);

}  // namespace jax_cann::simulator
