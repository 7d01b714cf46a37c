// Initialisation, devices and contexts.
#include <cstdio>
#include <fstream>
#include <set>

#include "simulator/api.h"
#include "simulator/call.h"
#include "simulator/stream.h"

namespace jax_cann::simulator {
namespace {

thread_local aclrtContext current;

Device& DeviceAt(int32_t ordinal) {
  State& state = TheState();
  Trace("device", ordinal);
  if (state.init_references == 0) NoteMisuse("CANN is not initialised");
  if (ordinal < 0 || ordinal >= state.device_count) {
    Fail(ACL_ERROR_RT_INVALID_DEVICEID, "there is no device ", ordinal);
  }
  return state.devices[ordinal];
}

aclrtContext NewContext(int device) {
  auto context = std::make_shared<Context>(Context{nullptr, device, nullptr});
  context->handle = TheState().contexts.Add(context);
  context->default_stream = std::make_shared<Stream>(context->handle, device);
  return context->handle;
}

// Waits for all the work in a context, and gives its streams.
std::vector<std::shared_ptr<Stream>> Drain(const Context& context) {
  const Handles<Stream>& all = TheState().streams;
  std::vector streams{context.default_stream};
  for (const void* handle : all.All()) {
    if (all.Get(handle)->context == context.handle) streams.push_back(all.Get(handle));
  }
  for (const auto& stream : streams) stream->RunUntil(stream->submitted);
  return streams;
}

// A context's streams go with it.
void Destroy(aclrtContext context) {
  State& state = TheState();
  Drain(*state.contexts.Take(context));
  for (const void* stream : state.streams.All()) {
    if (state.streams.Get(stream)->context == context) state.streams.Take(stream);
  }
}

// Asking is no misuse, and CANN only logs a warning.
Context& ContextIfAny() {
  if (!TheState().contexts.Has(current)) Fail(ACL_ERROR_RT_CONTEXT_NULL);
  return CurrentContext();
}

void RequireInitialised() {
  if (TheState().init_references == 0) Misuse(ACL_ERROR_REPEAT_FINALIZE, "CANN is not initialised");
}

}  // namespace

Context& CurrentContext() {
  if (!current) Misuse(ACL_ERROR_RT_CONTEXT_NULL, "this thread has no context");
  return *TheState().contexts.Get(current);
}

void aclInit(const char*) {
  State& state = TheState();
  if (!state.bad_control.empty()) Fail(ACL_ERROR_INVALID_PARAM, state.bad_control);
  if (state.init_references++ > 0) Fail(ACL_ERROR_REPEAT_INITIALIZE);
}

void aclFinalize() {
  RequireInitialised();
  if (TheState().init_references > 1) NoteMisuse("another caller of aclInit still needs CANN");
  TheState().init_references = 0;
}

void aclFinalizeReference(uint64_t* left) {
  RequireInitialised();
  --TheState().init_references;
  if (left) *left = TheState().init_references;
}

void aclsysGetVersionStr(char* package, char* version) {
  Out(package), Out(version);
  const char* home = std::getenv("ASCEND_HOME_PATH");
  std::string directory = package;
  std::replace(directory.begin(), directory.end(), '-', '_');
  const std::string path = Text(home ? home : "", "/share/info/", directory, "/version.info");
  std::string line;
  std::getline(std::ifstream(path), line);
  if (std::sscanf(line.c_str(), "Version=%127s", version) != 1) {
    Fail(ACL_ERROR_INVALID_FILE, "cannot read a version from ", path);
  }
}

void aclrtGetDeviceCount(uint32_t* count) { Out(count) = TheState().device_count; }

// The pointer must outlive a change of chip.
const char* aclrtGetSocName() {
  static auto* names = new std::set<std::string>;
  return names->insert(TheState().soc).first->c_str();
}

void aclrtGetDeviceSatMode(aclrtFloatOverflowMode* mode) {
  Out(mode) =
      TheState().chip == Chip::kOld ? ACL_RT_OVERFLOW_MODE_SATURATION : ACL_RT_OVERFLOW_MODE_INFNAN;
}

void aclrtSetDevice(int32_t ordinal) {
  Device& device = DeviceAt(ordinal);
  if (device.references++ == 0) device.default_context = NewContext(ordinal);
  current = device.default_context;
}

void aclrtResetDevice(int32_t ordinal) {
  Device& device = DeviceAt(ordinal);
  if (device.references == 0) Misuse(ACL_ERROR_RT_CONTEXT_NULL, "the device was not set");
  if (--device.references == 0) Destroy(device.default_context);
}

void aclrtGetDevice(int32_t* ordinal) { Out(ordinal) = ContextIfAny().device; }

void aclrtSynchronizeDevice() {
  for (const auto& stream : Drain(CurrentContext())) stream->Synchronize();
}

void aclrtCreateContext(aclrtContext* handle, int32_t ordinal) {
  aclrtContext& result = Out(handle);
  DeviceAt(ordinal);
  result = current = NewContext(ordinal);
}

void aclrtDestroyContext(aclrtContext handle) {
  State& state = TheState();
  if (handle == state.devices[state.contexts.Get(handle)->device].default_context) {
    Misuse(ACL_ERROR_RT_PARAM_INVALID, "a default context ends with aclrtResetDevice");
  }
  Destroy(handle);
}

void aclrtGetCurrentContext(aclrtContext* handle) { Out(handle) = ContextIfAny().handle; }

void aclrtSetCurrentContext(aclrtContext handle) {
  if (!handle) Misuse(ACL_ERROR_INVALID_PARAM, "the context is null");
  Trace("device", TheState().contexts.Get(handle)->device);
  current = handle;
}

}  // namespace jax_cann::simulator
