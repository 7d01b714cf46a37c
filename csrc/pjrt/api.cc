// The table of entry points, and the errors and events that cross it.
#include <algorithm>
#include <utility>

#include "pjrt/plugin.h"

namespace jax_cann::pjrt {

struct Failure {
  const FailureMethods* methods;
  Code code;
  std::string message;
};

namespace {

constexpr FailureMethods kFailureMethods = {
    sizeof(FailureMethods),
    sizeof(void*),
    nullptr,
    [](Failure* failure) { delete failure; },
    [](const Failure* failure, const char** data, size_t* size) {
      SetText(failure->message, *data, *size);
    },
    [](const Failure* failure) { return failure->code; },
    [](const Failure*, void*, void*) {},
};

Failure* Fail(Code code, std::string message) {
  // JAX raises the message as UTF-8, which CANN's is not always.
  std::replace_if(message.begin(), message.end(), [](unsigned char c) { return c > 127; }, '?');
  return new Failure{&kFailureMethods, code, std::move(message)};
}

template <typename Task>
Failure* Attempt(Task task) {
  try {
    task();
    return nullptr;
  } catch (const Error& error) {
    if (error.code != ACL_ERROR_RT_MEMORY_ALLOCATION) return Fail(Code::kInternal, error.what());
    return Fail(
        Code::kResourceExhausted,
        error.what() +
            std::string("\nThe NPU is out of memory. "
                        "Delete arrays that are no longer needed, or use a smaller batch."));
  } catch (const std::exception& error) {
    return Fail(Code::kInternal, error.what());
  }
}

void Complete(const Event& event) {
  if (event.stream) event.stream->Wait(event.ticket);
  if (event.then) event.then();
}

bool IsReady(const Event& event) { return !event.stream || event.stream->Poll(event.ticket); }

Compiler* compiler = nullptr;

}  // namespace

const Compiler& TheCompiler() { return *compiler; }

const Table& LoadPlugin(Compiler compile) {
  static const Table table = [&] {
    compiler = new Compiler(std::move(compile));
    Table table{
        sizeof(Table), nullptr, {sizeof(Version), nullptr, kMajorVersion, kMinorVersion}, {}};
    // jaxlib calls an entry without looking for null.
    std::fill(std::begin(table.entries), std::end(table.entries), [](void*) {
      return Fail(Code::kUnimplemented, "the cann device does not have this feature");
    });
#define CALL(name, position, fields)                              \
  table.entries[position] = [](void* call) {                      \
    return Attempt([call] { Serve(*static_cast<name*>(call)); }); \
  };
    CANN_PJRT_CALLS(CALL, UNUSED)
#undef CALL
    return table;
  }();
  return table;
}

void Serve(Plugin_Initialize&) {}
void Serve(Plugin_Attributes& call) {
  static const IntegerList version = [] {
    IntegerList list{};
    list.struct_size = sizeof list;
    list.type = ValueType::kIntegerList;
    SetText("stablehlo_current_version", list.name, list.name_size);
    SetList(compiler->stablehlo_version, list.int64_array_value, list.value_size);
    return list;
  }();
  call.attributes = &version;
  call.num_attributes = 1;
}

void Serve(Error_Destroy& call) { delete call.error; }
void Serve(Error_Message& call) { SetText(call.error->message, call.message, call.message_size); }
void Serve(Error_GetCode& call) { call.code = call.error->code; }
void Serve(Error_ForEachPayload&) {}

void Serve(Event_Destroy& call) { delete call.event; }
void Serve(Event_IsReady& call) { call.is_ready = IsReady(*call.event); }
void Serve(Event_Error& call) { Complete(*call.event); }
void Serve(Event_Await& call) { Complete(*call.event); }

// The wait is on another thread, so that JAX can notice an interrupt meanwhile.
void Serve(Event_OnReady& call) {
  Event event = *call.event;
  call.event->then = nullptr;
  bool ready = false;
  if (Failure* failure = Attempt([&] { ready = IsReady(event); })) {
    return call.callback(failure, call.user_arg);
  }
  Stream* stream = event.stream;
  auto finish = [event = std::move(event), call]() mutable {
    Failure* failure = Attempt([&] { Complete(event); });
    event = {};  // It may hold an array that the caller is about to donate.
    call.callback(failure, call.user_arg);
  };
  ready ? finish() : stream->Defer(std::move(finish));
}

}  // namespace jax_cann::pjrt
