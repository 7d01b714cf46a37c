#include "simulator/call.h"

#include <unistd.h>

#include <cstdio>
#include <cstring>

#include "simulator/api.h"

namespace jax_cann::simulator {
namespace {

// Plain arrays, because CANN is still called at exit, after a thread's destructors have run.
thread_local char unread_messages[2048], last_read[sizeof unread_messages];
thread_local Call* current_call;

// Messages pile up until they are read. The newest ones are kept.
void AddMessage(const std::string& message) {
  std::string all = *unread_messages ? Text(unread_messages, "\n", message) : message;
  const size_t kept = std::min(all.size(), sizeof unread_messages - 1);
  std::memcpy(unread_messages, all.c_str() + all.size() - kept, kept + 1);
}

}  // namespace

// Never destroyed: other threads can outlive static destructors.
State& TheState() {
  static State* state = new State;
  return *state;
}

uintptr_t NextSerial() {
  static uintptr_t serial = uintptr_t{1} << 30;  // Puts handles outside the host's address space.
  return ++serial;
}

Call::Call(Function& function) : state_(TheState()), lock_(state_.mutex), function_(function) {
  ++function_.calls;
  current_call = this;
}

Call::~Call() {
  if (!Tracing()) return;
  const std::string line = Text("{\"call\":\"", function_.name, "\",\"status\":", status_, fields_,
                                ",\"pid\":", getpid(), "}\n");
  // One write to a file opened for appending stays whole among threads and processes.
  for (int file : state_.trace_files) {
    if (file >= 0 && write(file, line.data(), line.size()) < 0) std::perror("simulator trace");
  }
}

const Failure* Call::OrderedFailure() {
  if (function_.fail.Fires()) return &function_.failure;
  Function& any = state_.any_function;
  const bool can_fail = any.fail.left > 0 && function_.name != "aclGetRecentErrMsg";
  return can_fail && any.fail.Fires() ? &any.failure : nullptr;
}

void Call::Report(const Failure& failure) {
  status_ = failure.code;
  if (failure.misuse) NoteMisuse(failure.message);
  if (failure.message.empty()) return;
  AddMessage(Text(function_.name, ": ", failure.message));
  Trace("message", failure.message);
}

std::string Quoted(std::string_view text) {
  std::string json = "\"";
  for (char c : text) {
    if (c == '"' || c == '\\') json += '\\';
    json += c >= ' ' && c <= '~' ? c : '?';
  }
  return json + '"';
}

bool Tracing() {
  const int* files = TheState().trace_files;
  return files[0] >= 0 || files[1] >= 0;
}

void TraceJson(const char* key, const std::string& json) {
  current_call->fields_ += Text(",\"", key, "\":", json);
}

void NoteMisuse(const std::string& message) {
  std::vector<std::string>& misuses = TheState().misuses;
  if (misuses.size() == 1000) return;
  misuses.push_back(Text(current_call->function_.name, ": ", message));
  std::fprintf(stderr, "CANN simulator: misuse in %s\n", misuses.back().c_str());
}

const char* aclGetRecentErrMsg() {
  std::strcpy(last_read, unread_messages);
  *unread_messages = '\0';
  return *last_read ? last_read : nullptr;
}

}  // namespace jax_cann::simulator
