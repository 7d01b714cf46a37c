// The client, its devices and their memories. Listing them takes no context.
#include "pjrt/plugin.h"

namespace jax_cann::pjrt {
namespace {

constexpr MemoryMethods kMemoryMethods = {
    sizeof(MemoryMethods),
    nullptr,
    sizeof(void*),
    [](Memory* memory, const void* key) {
      std::lock_guard lock(memory->device->mutex);
      return memory->device->memory_user_data[key].get();
    },
    [](Memory* memory, const void* key, void* data, Deleter deleter) {
      std::lock_guard lock(memory->device->mutex);
      memory->device->memory_user_data[key].reset(data, deleter ? deleter : [](void*) {});
    },
};

Client* NewClient() {
  const int count = NpuCount();
  if (count == 0) throw Error("CANN reports no NPU. Check the driver with `npu-smi info`.");
  const std::string chip = SocName();
  auto* client = new Client;
  for (int i = 0; i < count; ++i) {
    const std::string id = std::to_string(i);
    auto* device = new Device{i, chip, "CannDevice(id=" + id + ")", "cann:" + id, nullptr, {}, {}};
    device->memory = client->memories.emplace_back(new Memory{&kMemoryMethods, device});
    client->devices.push_back(device);
  }
  return client;
}

}  // namespace

void Serve(Client_Create& call) {
  // A failed start is tried again the next time.
  static Client* client = NewClient();
  call.client = client;
}
void Serve(Client_Destroy&) {}
void Serve(Client_PlatformName& call) {
  SetText("cann", call.platform_name, call.platform_name_size);
}
void Serve(Client_PlatformVersion& call) {
  SetText("jax_cann", call.platform_version, call.platform_version_size);
}
void Serve(Client_ProcessIndex& call) { call.process_index = 0; }
void Serve(Client_Devices& call) { SetList(call.client->devices, call.devices, call.num_devices); }
void Serve(Client_AddressableDevices& call) {
  SetList(call.client->devices, call.addressable_devices, call.num_addressable_devices);
}
void Serve(Client_AddressableMemories& call) {
  SetList(call.client->memories, call.addressable_memories, call.num_addressable_memories);
}
void Serve(Client_LookupDevice& call) { call.device = call.client->devices.at(call.id); }
void Serve(Client_LookupAddressableDevice& call) {
  call.addressable_device = call.client->devices.at(call.local_hardware_id);
}

void Serve(DeviceDescription_Id& call) { call.id = call.device_description->ordinal; }
void Serve(DeviceDescription_ProcessIndex& call) { call.process_index = 0; }
void Serve(DeviceDescription_Attributes& call) {
  call.attributes = nullptr;
  call.num_attributes = 0;
}
void Serve(DeviceDescription_Kind& call) {
  SetText(call.device_description->kind, call.device_kind, call.device_kind_size);
}
void Serve(DeviceDescription_DebugString& call) {
  SetText(call.device_description->label, call.debug_string, call.debug_string_size);
}
void Serve(DeviceDescription_ToString& call) {
  SetText(call.device_description->name, call.to_string, call.to_string_size);
}

void Serve(Device_GetDescription& call) { call.device_description = call.device; }
void Serve(Device_IsAddressable& call) { call.is_addressable = true; }
void Serve(Device_LocalHardwareId& call) { call.local_hardware_id = call.device->ordinal; }
void Serve(Device_DefaultMemory& call) { call.memory = call.device->memory; }
void Serve(Device_AddressableMemories& call) {
  call.memories = &call.device->memory;
  call.num_memories = 1;
}
void Serve(Device_GetAttributes& call) {
  call.attributes = call.device_attributes = nullptr;
  call.num_attributes = 0;
  call.attributes_deleter = [](void*) {};
}
void Serve(Device_MemoryStats& call) {
  Stream* stream = Stream::Existing(call.device->ordinal);
  const Queue::Usage usage = stream ? stream->queue().usage() : Queue::Usage{};
  Device_MemoryStats stats{};
  stats.struct_size = call.struct_size;
  stats.device = call.device;
  stats.bytes_in_use = usage.in_use;
  stats.peak_bytes_in_use = usage.peak_in_use;
  stats.pool_bytes = usage.reserved;
  stats.peak_bytes_in_use_is_set = stats.pool_bytes_is_set = true;
  if (stream) {  // Asking needs a context, which an unused NPU does not have.
    ContextScope scope(call.device->ordinal);
    size_t free = 0, total = 0;
    ACL_CALL(aclrtGetMemInfo, ACL_HBM_MEM, &free, &total);
    stats.bytes_limit = total;
    stats.bytes_limit_is_set = true;
  }
  call = stats;
}

void Serve(Memory_Id& call) { call.id = call.memory->device->ordinal; }
void Serve(Memory_Kind& call) { SetText(kMemoryKind, call.kind, call.kind_size); }
void Serve(Memory_Kind_Id& call) { call.kind_id = 0; }
void Serve(Memory_DebugString& call) {
  SetText(call.memory->device->label, call.debug_string, call.debug_string_size);
}
void Serve(Memory_ToString& call) {
  SetText(call.memory->device->label, call.to_string, call.to_string_size);
}
void Serve(Memory_AddressableByDevices& call) {
  call.devices = &call.memory->device;
  call.num_devices = 1;
}

}  // namespace jax_cann::pjrt
