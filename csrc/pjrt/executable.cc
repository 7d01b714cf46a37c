// Compiling a program, and running it on JAX's buffers.
#include <algorithm>
#include <utility>

#include "pjrt/plugin.h"

namespace jax_cann::pjrt {
namespace {

struct Loaded {
  Loaded(Program compiled, const Client& client)
      : program(std::move(compiled)),
        name(std::make_shared<std::string>(program.name)),
        device(client.devices.at(program.ordinal)),
        memory_kinds(program.results.size(), kMemoryKind.data()),
        memory_kind_sizes(program.results.size(), kMemoryKind.size()) {
    static std::atomic<uint64_t> count;
    fingerprint = std::to_string(++count);
    for (const Result& result : program.results) {
      types.push_back(ElementTypeNamed(result.dtype));
      ranks.push_back(result.dims.size());
      all_dims.insert(all_dims.end(), result.dims.begin(), result.dims.end());
    }
  }

  const Program program;
  const std::shared_ptr<const std::string> name;
  Device* const device;

  // The results, in the forms that PJRT asks for.
  std::vector<ElementType> types;
  std::vector<size_t> ranks;
  Dims all_dims;
  std::vector<const char*> memory_kinds;
  std::vector<size_t> memory_kind_sizes;
  std::string fingerprint;

  // Guarded by the turn on the stream.
  std::vector<Allocation> constants;
  std::optional<Ticket> constants_ticket;
};

// They are uploaded at the first run, and again only if a fault has spoiled that upload.
void PlaceConstants(Loaded& loaded, Frame& frame) {
  const auto& constants = loaded.program.constants;
  if (constants.empty()) return;
  Submission& submission = frame.submission;
  if (!loaded.constants_ticket || submission.stream().IsSpoiled(*loaded.constants_ticket)) {
    loaded.constants.clear();
    for (const auto& [slot, bytes] : constants) {
      loaded.constants.push_back(submission.Upload(bytes.data(), bytes.size()));
    }
    loaded.constants_ticket = submission.Finish();
  }
  for (size_t i = 0; i < constants.size(); ++i)
    frame.slots.at(constants[i].first) = loaded.constants[i];
}

// Gives the ticket of an argument that is known to be spoiled, if there is one.
std::optional<Ticket> PlaceArguments(const Loaded& loaded, const LoadedExecutable_Execute& call,
                                     Frame& frame) {
  const Program& program = loaded.program;
  if (call.num_devices != 1 || call.num_args != program.argument_bytes.size()) {
    throw Error("wrong number of devices or arguments");
  }
  Buffer* const* arguments = call.argument_lists[0];
  std::optional<Ticket> spoiled;
  for (size_t i = 0; i < call.num_args; ++i) {
    if (arguments[i]->device != loaded.device || arguments[i]->bytes != program.argument_bytes[i]) {
      throw Error("argument " + std::to_string(i) +
                  " is not of the size or on the device that the program was compiled for");
    }
    Contents contents = arguments[i]->Share();
    if (frame.submission.stream().IsSpoiled(contents.ticket)) spoiled = contents.ticket;
    frame.slots.at(i) = std::move(contents.memory);
  }
  const int64_t* kept = call.options->non_donatable_input_indices;
  const int64_t* kept_end = kept + call.options->num_non_donatable_input_indices;
  for (Slot i : program.donated) {
    if (std::find(kept, kept_end, static_cast<int64_t>(i)) == kept_end) arguments[i]->Delete();
  }
  return spoiled;
}

void Run(Loaded& loaded, const LoadedExecutable_Execute& call) {
  const Program& program = loaded.program;
  Submission submission(program.ordinal, loaded.name);
  Frame frame{submission, std::vector<Allocation>(program.slot_count)};
  PlaceConstants(loaded, frame);
  // What is computed from a spoiled array is spoiled too, and is not computed at all.
  std::optional<Ticket> ticket = PlaceArguments(loaded, call, frame);
  if (!ticket) {
    program.body.Run(frame);
    ticket = submission.Finish();
  }
  for (size_t i = 0; i < program.results.size(); ++i) {
    const Result& result = program.results[i];
    call.output_lists[0][i] = new Buffer(loaded.device, loaded.types[i], result.dims,
                                         {std::move(frame.slots[result.slot]), *ticket});
  }
}

}  // namespace

// Both of PJRT's handles, loaded and not.
struct Executable {
  std::shared_ptr<Loaded> loaded;
};

void Serve(Client_Compile& call) {
  const Source& source = *call.program;
  if (std::string_view(source.format, source.format_size) != "mlir") {
    throw Error("the cann device compiles StableHLO only");
  }
  Program program = TheCompiler().compile({source.code, source.code_size},
                                          {call.compile_options, call.compile_options_size});
  call.executable = new Executable{std::make_shared<Loaded>(std::move(program), *call.client)};
}

void Serve(LoadedExecutable_Execute& call) {
  Loaded& loaded = *call.executable->loaded;
  try {
    Run(loaded, call);
  } catch (const Error& error) {
    throw Error(*loaded.name + ": " + error.what(), error.code);
  }
  // JAX follows this event only for a program's side effects, and ours have none. Tying it to the
  // stream would put a wait behind every call.
  if (call.device_complete_events) call.device_complete_events[0] = new Event;
}

void Serve(LoadedExecutable_Destroy& call) { delete call.executable; }
void Serve(LoadedExecutable_IsDeleted& call) { call.is_deleted = false; }
void Serve(LoadedExecutable_GetExecutable& call) {
  call.executable = new Executable(*call.loaded_executable);
}
void Serve(LoadedExecutable_AddressableDevices& call) {
  call.addressable_devices = &call.executable->loaded->device;
  call.num_addressable_devices = 1;
}
void Serve(LoadedExecutable_AddressableDeviceLogicalIds& call) {
  static constexpr LogicalId kOnlyOne = {0, 0};
  call.addressable_device_logical_ids = &kOnlyOne;
  call.num_addressable_device_logical_ids = 1;
}
void Serve(LoadedExecutable_GetDeviceAssignment& call) {
  SetList(call.executable->loaded->program.device_assignment, call.serialized_bytes,
          call.serialized_bytes_size);
  call.serialized_device_assignment = nullptr;
  call.serialized_device_assignment_deleter = [](void*) {};
}

void Serve(Executable_Destroy& call) { delete call.executable; }
void Serve(Executable_NumReplicas& call) { call.num_replicas = 1; }
void Serve(Executable_NumPartitions& call) { call.num_partitions = 1; }
void Serve(Executable_NumOutputs& call) {
  call.num_outputs = call.executable->loaded->types.size();
}
void Serve(Executable_Name& call) {
  SetText(*call.executable->loaded->name, call.executable_name, call.executable_name_size);
}
void Serve(Executable_Fingerprint& call) {
  SetText(call.executable->loaded->fingerprint, call.executable_fingerprint,
          call.executable_fingerprint_size);
}
void Serve(Executable_OutputElementTypes& call) {
  SetList(call.executable->loaded->types, call.output_types, call.num_output_types);
}
void Serve(Executable_OutputDimensions& call) {
  SetList(call.executable->loaded->ranks, call.dim_sizes, call.num_outputs);
  call.dims = call.executable->loaded->all_dims.data();
}
void Serve(Executable_OutputMemoryKinds& call) {
  SetList(call.executable->loaded->memory_kinds, call.memory_kinds, call.num_outputs);
  call.memory_kind_sizes = call.executable->loaded->memory_kind_sizes.data();
}

}  // namespace jax_cann::pjrt
