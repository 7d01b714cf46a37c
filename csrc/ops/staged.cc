#include "ops/staged.h"

#include <array>
#include <utility>

#include "xla/ffi/api/ffi.h"

namespace jax_cann {
namespace {

namespace ffi = xla::ffi;

// An NPU's queue for staged calls. They take turns, and each leaves the stream idle.
struct Lane {
  explicit Lane(Queue& queue) : queue(queue) {}
  Queue& queue;
  std::mutex mutex;
};

// Throws before anything is locked where CANN cannot be used, as in the child of a fork.
int NpuFor(int cpu_ordinal) {
  const int count = NpuCount();
  if (count == 0) throw Error("CANN reports no NPU. Check the driver with `npu-smi info`.");
  return cpu_ordinal % count;
}

Lane& LaneOf(int ordinal) {
  static std::mutex mutex;
  static auto* lanes = new std::map<int, Lane>;
  std::lock_guard lock(mutex);
  auto found = lanes->find(ordinal);
  if (found == lanes->end()) found = lanes->emplace(ordinal, Queue::Create(ordinal)).first;
  return found->second;
}

// Gives the arrays of a call device memory, and hands the call to `use`.
template <typename Use>
void WithDeviceMemory(int cpu_ordinal, const Kernel& kernel, std::vector<DeviceArray> operands,
                      DeviceArray result, std::vector<int64_t> attributes, Use use) {
  const int ordinal = NpuFor(cpu_ordinal);
  ContextScope scope(ordinal);
  Lane& lane = LaneOf(ordinal);
  std::lock_guard lock(lane.mutex);
  std::vector<Queue::Block> blocks;
  auto allocate = [&](const DeviceArray& array) {
    return blocks.emplace_back(lane.queue.Allocate(array.bytes())).get();
  };
  for (DeviceArray& operand : operands) operand.data = allocate(operand);
  result.data = kernel.in_place && !operands.empty() ? operands[0].data : allocate(result);
  use(Call{lane.queue, std::move(operands), std::move(result), std::move(attributes)});
}

void Copy(void* to, const void* from, size_t bytes, aclrtMemcpyKind kind) {
  if (bytes > 0) ACL_CALL(aclrtMemcpy, to, bytes, from, bytes, kind);
}

DeviceArray HostArray(const ffi::AnyBuffer& buffer) {
  static const std::pair<ffi::DataType, aclDataType> kTypes[] = {{ffi::F16, ACL_FLOAT16},
                                                                 {ffi::BF16, ACL_BF16},
                                                                 {ffi::F32, ACL_FLOAT},
                                                                 {ffi::F64, ACL_DOUBLE}};
  for (auto [xla, acl] : kTypes) {
    if (buffer.element_type() != xla) continue;
    auto dims = buffer.dimensions();
    return {acl, Dims(dims.begin(), dims.end()), buffer.untyped_data()};
  }
  throw Error("malformed custom call: its arrays must be floating point");
}

template <typename T>
T Decoded(ffi::ErrorOr<T> value) {
  if (value.has_error()) throw Error("malformed custom call: " + value.error().message());
  return *value;
}

ffi::Error Stage(const Kernel& kernel, int32_t cpu_ordinal, ffi::RemainingArgs arguments,
                 const ffi::AnyBuffer& output, ffi::Dictionary dictionary) {
  std::vector<DeviceArray> operands;
  try {
    for (size_t i = 0; i < arguments.size(); ++i) {
      operands.push_back(HostArray(Decoded(arguments.get<ffi::AnyBuffer>(i))));
    }
    std::vector<int64_t> attributes;
    for (const std::string& name : kernel.attributes) {
      attributes.push_back(Decoded(dictionary.get<int64_t>(name)));
    }
    const DeviceArray result = HostArray(output);
    WithDeviceMemory(cpu_ordinal, kernel, operands, result, attributes, [&](const Call& call) {
      for (size_t i = 0; i < operands.size(); ++i) {
        Copy(call.operands[i].data, operands[i].data, operands[i].bytes(),
             ACL_MEMCPY_HOST_TO_DEVICE);
      }
      try {
        kernel.Launch(call);
        call.queue.Synchronize();
      } catch (const Error&) {
        // What was queued before the failure must not run into the next call's copies.
        Cann().aclrtSynchronizeStream(call.queue.stream());
        Cann().aclGetRecentErrMsg();
        throw;
      }
      Copy(result.data, call.result.data, result.bytes(), ACL_MEMCPY_DEVICE_TO_HOST);
    });
    return ffi::Error::Success();
  } catch (const std::exception& error) {
    return ffi::Error::Internal(kernel.Describe(operands) + ": " + error.what() +
                                "\nRun `python -m jax_cann doctor` to check the installation.");
  }
}

ffi::Ffi* Bind(const Kernel& kernel) {
  return ffi::Ffi::Bind()
      .Ctx<ffi::DeviceOrdinal>()
      .RemainingArgs()
      .Ret<ffi::AnyBuffer>()
      .Attrs()
      .To([&kernel](int32_t ordinal, ffi::RemainingArgs arguments,
                    ffi::Result<ffi::AnyBuffer> output, ffi::Dictionary attributes) {
        return Stage(kernel, ordinal, arguments, *output, attributes);
      })
      .release();
}

// A handler is a bare function, so each kernel needs its own instance of the template.
template <size_t index>
XLA_FFI_Error* Handle(XLA_FFI_CallFrame* frame) {
  static ffi::Ffi* handler = Bind(Kernel::All()[index]);
  return handler->Call(frame);
}

template <size_t... index>
constexpr auto Handlers(std::index_sequence<index...>) {
  return std::array{&Handle<index>...};
}

}  // namespace

XLA_FFI_Handler* StagedHandler(size_t index) {
  constexpr size_t kMostKernels = 64;
  return Handlers(std::make_index_sequence<kMostKernels>()).at(index);
}

void Probe(const Kernel& kernel, std::vector<DeviceArray> operands, DeviceArray result,
           std::vector<int64_t> attributes) {
  WithDeviceMemory(NpuInUse(), kernel, std::move(operands), std::move(result),
                   std::move(attributes), [&](Call call) {
                     call.mode = Mode::kProbe;
                     kernel.Launch(call);
                   });
}

}  // namespace jax_cann
