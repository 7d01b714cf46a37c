// Arrays on the device, and copies to, from and between NPUs. Every buffer is dense and row-major.
#include <cstring>
#include <utility>

#include "pjrt/plugin.h"

namespace jax_cann::pjrt {
namespace {

size_t Width(ElementType type) {
#define X(name, value, numpy_name, bytes) \
  if (type == ElementType{value}) return bytes;
  CANN_PJRT_ELEMENT_TYPES(X)
#undef X
  throw Error("the cann device cannot hold arrays of PJRT type " + std::to_string(int(type)));
}

// Appends the elements of a strided host array, from `axis` on, in row-major order.
void Pack(const Client_BufferFromHostBuffer& array, const char* data, size_t axis,
          size_t dense_from, size_t run, Bytes& packed) {
  if (axis == dense_from) return void(packed.insert(packed.end(), data, data + run));
  for (int64_t i = 0; i < array.dims[axis]; ++i) {
    Pack(array, data + i * array.byte_strides[axis], axis + 1, dense_from, run, packed);
  }
}

// Empty if the array is row-major as it is.
Bytes Packed(const Client_BufferFromHostBuffer& array, size_t bytes) {
  size_t axis = array.num_byte_strides;
  int64_t run = Width(array.type);
  for (; axis > 0 && (array.dims[axis - 1] == 1 || array.byte_strides[axis - 1] == run); --axis) {
    run *= array.dims[axis - 1];
  }
  Bytes packed;
  if (axis == 0 || bytes == 0) return packed;
  packed.reserve(bytes);
  Pack(array, static_cast<const char*>(array.data), 0, axis, run, packed);
  return packed;
}

Contents Upload(const Device& device, const void* host, size_t bytes) {
  Submission submission(device.ordinal);
  return {submission.Upload(host, bytes), submission.Finish()};
}

}  // namespace

ElementType ElementTypeNamed(std::string_view name) {
#define X(constant, value, numpy_name, bytes) \
  if (name == numpy_name) return ElementType{value};
  CANN_PJRT_ELEMENT_TYPES(X)
#undef X
  throw Error("the cann device cannot hold arrays of " + std::string(name));
}

Buffer::Buffer(Device* device, ElementType type, Dims shape, Contents contents)
    : device(device),
      type(type),
      dims(std::move(shape)),
      bytes(ElementCount(dims) * Width(type)),
      contents_(std::move(contents)) {}

Contents Buffer::Share() {
  std::lock_guard lock(mutex_);
  if (!contents_) throw Error("the array has been deleted or donated");
  return *contents_;
}

void Buffer::Delete() {
  std::lock_guard lock(mutex_);
  contents_.reset();
}

bool Buffer::IsDeleted() {
  std::lock_guard lock(mutex_);
  return !contents_;
}

void Serve(Client_BufferFromHostBuffer& call) {
  Device* device = call.memory ? call.memory->device : call.device;
  Dims dims(call.dims, call.dims + call.num_dims);
  const size_t bytes = ElementCount(dims) * Width(call.type);
  const Bytes packed = Packed(call, bytes);
  Contents contents = Upload(*device, packed.empty() ? call.data : packed.data(), bytes);
  call.buffer = new Buffer(device, call.type, std::move(dims), std::move(contents));
  call.done_with_host_buffer = new Event;
}

void Serve(Buffer_ToHostBuffer& call) {
  const size_t bytes = call.src->bytes;
  if (!call.dst) return void(call.dst_size = bytes);
  if (call.dst_size < bytes) throw Error("the host's buffer is too small for the array");
  Contents source = call.src->Share();
  Stream* stream = &Stream::Of(call.src->device->ordinal);
  call.event = new Event{stream, source.ticket, [=, host = call.dst] {
                           stream->Download(source.ticket, host, source.memory.get(), bytes);
                         }};
}

void Serve(Buffer_CopyToMemory& call) {
  static const auto* name = new auto(std::make_shared<const std::string>("a copy"));
  Buffer& buffer = *call.buffer;
  Device* target = call.dst_memory->device;
  Contents contents = buffer.Share();
  if (target == buffer.device) {
    Submission submission(target->ordinal, *name);
    if (!submission.stream().IsSpoiled(contents.ticket)) {
      contents = {submission.Duplicate(contents.memory, buffer.bytes), submission.Finish()};
    }
  } else {
    // Through the host, which works whatever links the two NPUs have.
    Bytes host(buffer.bytes);
    Stream::Of(buffer.device->ordinal)
        .Download(contents.ticket, host.data(), contents.memory.get(), host.size());
    contents = Upload(*target, host.data(), host.size());
  }
  call.dst_buffer = new Buffer(target, buffer.type, buffer.dims, std::move(contents));
}

void Serve(Buffer_ReadyEvent& call) {
  // jaxlib aborts if this call fails, so a deletion by another thread is reported by the event.
  try {
    call.event =
        new Event{&Stream::Of(call.buffer->device->ordinal), call.buffer->Share().ticket, {}};
  } catch (const Error& error) {
    call.event = new Event{nullptr, {}, [error] { throw error; }};
  }
}

void Serve(Buffer_Destroy& call) { delete call.buffer; }
void Serve(Buffer_Delete& call) { call.buffer->Delete(); }
void Serve(Buffer_IsDeleted& call) { call.is_deleted = call.buffer->IsDeleted(); }
void Serve(Buffer_ElementType& call) { call.type = call.buffer->type; }
void Serve(Buffer_Dimensions& call) { SetList(call.buffer->dims, call.dims, call.num_dims); }
void Serve(Buffer_UnpaddedDimensions& call) {
  SetList(call.buffer->dims, call.unpadded_dims, call.num_dims);
}
void Serve(Buffer_DynamicDimensionIndices& call) {
  call.dynamic_dim_indices = nullptr;
  call.num_dynamic_dims = 0;
}
void Serve(Buffer_OnDeviceSizeInBytes& call) { call.on_device_size_in_bytes = call.buffer->bytes; }
void Serve(Buffer_Device& call) { call.device = call.buffer->device; }
void Serve(Buffer_Memory& call) { call.memory = call.buffer->device->memory; }
void Serve(Buffer_IsOnCpu& call) { call.is_on_cpu = false; }
void Serve(Buffer_UnsafePointer& call) {
  call.buffer_pointer = reinterpret_cast<uintptr_t>(call.buffer->Share().memory.get());
}

}  // namespace jax_cann::pjrt
