// The controls. Each can be set by simulatorSet or, at start-up, by JAX_CANN_SIMULATOR_<NAME>.
#include <fcntl.h>
#include <unistd.h>

#include <charconv>
#include <cstring>

#include "acl/operators.h"
#include "simulator/api.h"
#include "simulator/call.h"

namespace jax_cann::simulator {
namespace {

using Value = const std::string&;

template <typename... Parts>
[[noreturn]] void Reject(const Parts&... parts) {
  Fail(ACL_ERROR_INVALID_PARAM, parts...);
}

std::vector<std::string> Split(Value text, char separator) {
  std::vector<std::string> parts;
  for (size_t start = 0; start < text.size(); start += parts.back().size() + 1) {
    parts.push_back(text.substr(start, text.find(separator, start) - start));
  }
  return parts;
}

int64_t Number(Value text, int64_t least = 0) {
  int64_t number = 0;
  auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  if (error != std::errc() || *end || number < least) {
    Reject("'", text, "' is not a whole number of at least ", least);
  }
  return number;
}

void SetSoc(State& state, Value name) {
  auto has = [&](const char* prefix) { return name.rfind(prefix, 0) == 0; };
  if (has("Ascend950")) {
    state.chip = Chip::k950;
  } else if (has("Ascend910_93") || (has("Ascend910B") && name != "Ascend910B")) {
    state.chip = Chip::kA2A3;
  } else if (has("Ascend910") || has("Ascend310P")) {
    state.chip = Chip::kOld;
  } else {
    Reject("the chip '", name, "' is not simulated");
  }
  state.soc = name;
}

void Reopen(int& file, Value path) {
  if (file >= 0) close(file);
  file = path.empty() ? -1 : open(path.c_str(), O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC, 0666);
  if (file < 0 && !path.empty()) Reject("cannot open ", path, ": ", std::strerror(errno));
}

// `list` is "name:field:...,name:field:...". It replaces the earlier orders of the same kind.
void Order(State& state, Value list, void (*cancel)(Function&),
           void (*give)(Function&, std::vector<std::string>& fields)) {
  cancel(state.any_function);
  for (auto& [name, function] : state.functions) cancel(function);
  for (Value order : Split(list, ',')) {
    std::vector<std::string> fields = Split(order, ':');
    fields.resize(4);
    auto found = state.functions.find(fields[0]);
    const bool known = found != state.functions.end();
    if (!known && fields[0] != "*") Reject("there is no CANN function '", fields[0], "'");
    give(known ? found->second : state.any_function, fields);
  }
}

Countdown Nth(Value field) { return {field.empty() ? 1 : Number(field, 1)}; }

template <bool Function::* flag>
void Mark(State& state, Value list) {
  Order(
      state, list, [](Function& function) { function.*flag = false; },
      [](Function& function, auto&) { function.*flag = true; });
}

void OrderFailures(State& state, Value list) {
  Order(
      state, list, [](Function& function) { function.fail = {}; },
      [](Function& function, auto& fields) {
        function.failure = {static_cast<int>(Number(fields[1], 1)),
                            fields[3] == "silent" ? "" : "a simulated failure"};
        function.fail = Nth(fields[2]);
      });
}

void OrderFaults(State& state, Value list) {
  Order(
      state, list, [](Function& function) { function.fault = {}; },
      [](Function& function, auto& fields) { function.fault = Nth(fields[1]); });
}

void Forget(State& state, Value what) {
  if (what == "misuses") {
    state.misuses.clear();
  } else if (what == "peak") {
    state.peak_bytes = state.bytes;
  } else {
    Reject("only 'misuses' and 'peak' can be forgotten");
  }
}

const struct {
  const char* name;
  void (*set)(State&, Value);
} kControls[] = {
    {"SOC", SetSoc},
    {"DEVICES", [](State& state, Value value) { state.device_count = Number(value); }},
    {"MEMORY", [](State& state, Value value) { state.capacity = Number(value); }},
    {"ARITHMETIC", [](State& state, Value value) { state.arithmetic = Number(value); }},
    {"WAIT_MS", [](State& state, Value value) { state.wait_ms = Number(value); }},
    {"TRACE", [](State& state, Value value) { Reopen(state.trace_files[0], value); }},
    {"CAPTURE", [](State& state, Value value) { Reopen(state.trace_files[1], value); }},
    {"FAIL", OrderFailures},
    {"FAULT", OrderFaults},
    {"WRONG", Mark<&Function::wrong>},
    {"HIDE", Mark<&Function::hidden>},
    {"FORGET", Forget},
};

std::string Report(const State& state) {
  std::string calls, misuses;
  for (const auto& [name, function] : state.functions) {
    if (function.calls) calls += Text(calls.empty() ? "" : ",", Quoted(name), ":", function.calls);
  }
  for (Value misuse : state.misuses) misuses += Text(misuses.empty() ? "" : ",", Quoted(misuse));
  const std::pair<const char*, size_t> counts[] = {
      {"tensors", state.tensors.size()},
      {"lists", state.lists.size()},
      {"scalars", state.scalars.size()},
      {"arrays", state.arrays.size()},
      {"executors", state.executors.size()},
      {"contexts", state.contexts.size()},
      {"streams", state.streams.size()},
      {"events", state.events.size()},
      {"allocations", state.device_memory.size()},
      {"host_allocations", state.pinned_memory.size()},
      {"bytes", state.bytes},
  };
  std::string live;
  for (auto [name, count] : counts) live += Text(live.empty() ? "" : ",", Quoted(name), ":", count);
  return Text("{\"live\":{", live, "},\"peak_bytes\":", state.peak_bytes, ",\"calls\":{", calls,
              "},\"misuses\":[", misuses, "],\"soc\":", Quoted(state.soc),
              ",\"devices\":", state.device_count, ",\"memory\":", state.capacity,
              ",\"arithmetic\":", int{state.arithmetic}, ",\"wait_ms\":", state.wait_ms, "}");
}

}  // namespace

State::State() {
#define FUNCTION(result, name, ...) #name,
#define OPERATOR(Name, ...) "aclnn" #Name, "aclnn" #Name "GetWorkspaceSize",
  for (const char* name :
       {SIMULATOR_RUNTIME_FUNCTIONS(FUNCTION) ACL_BASE_FUNCTIONS(FUNCTION) ACLNN_OPS(OPERATOR)}) {
    functions[name].name = name;
  }
  for (const auto& control : kControls) {
    const std::string variable = Text("JAX_CANN_SIMULATOR_", control.name);
    const char* value = std::getenv(variable.c_str());
    try {
      if (value && *value) control.set(*this, value);
    } catch (const Failure& failure) {
      bad_control = Text(variable, ": ", failure.message);
    }
  }
}

// Both answers last until the thread's next call of the same function.

// Null on success, or else what was wrong.
extern "C" const char* simulatorSet(const char* name, const char* value) {
  thread_local std::string problem;
  std::lock_guard lock(TheState().mutex);
  try {
    for (const auto& control : kControls) {
      if (std::strcmp(control.name, name) != 0) continue;
      control.set(TheState(), value);
      return nullptr;
    }
    Reject("there is no control '", name, "'");
  } catch (const Failure& failure) {
    return (problem = failure.message).c_str();
  }
}

// The settings, the counts and the misuses, as a JSON object.
extern "C" const char* simulatorReport() {
  thread_local std::string report;
  std::lock_guard lock(TheState().mutex);
  return (report = Report(TheState())).c_str();
}

}  // namespace jax_cann::simulator
