// The part of the PJRT C interface that the plugin serves. It is written as lists, so that the
// plugin and `make check-abi` read the same text. A struct stops at the last field that we use.
#pragma once

#include <cstddef>
#include <cstdint>

namespace jax_cann::pjrt {

inline constexpr int kMajorVersion = 0;
inline constexpr int kMinorVersion = 115;
inline constexpr size_t kEntryCount = 138;

// Opaque to JAX, except that a Failure and a Memory start with a pointer to their methods.
struct Buffer;
struct Client;
struct Device;
struct Event;
struct Executable;
struct Failure;
struct Memory;

enum class Code : int { kResourceExhausted = 8, kUnimplemented = 12, kInternal = 13 };
enum class ElementType : int {};
enum class ValueType : int { kIntegerList = 2 };

using Deleter = void (*)(void*);
using ReadyCallback = void (*)(Failure*, void*);
using DestroyFailure = void (*)(Failure*);
using GetMessage = void (*)(const Failure*, const char**, size_t*);
using GetCode = Code (*)(const Failure*);
using VisitPayloads = void (*)(const Failure*, void*, void*);
using GetUserData = void* (*)(Memory*, const void*);
using SetUserData = void (*)(Memory*, const void*, void*, Deleter);

// clang-format off

// X(PJRT's name, value, NumPy's name, bytes). A type narrower than a byte takes a whole one.
#define CANN_PJRT_ELEMENT_TYPES(X) \
  X(PRED, 1, "bool", 1) X(S8, 2, "int8", 1) X(S16, 3, "int16", 2) X(S32, 4, "int32", 4) \
  X(S64, 5, "int64", 8) X(U8, 6, "uint8", 1) X(U16, 7, "uint16", 2) X(U32, 8, "uint32", 4) \
  X(U64, 9, "uint64", 8) X(F16, 10, "float16", 2) X(F32, 11, "float32", 4) \
  X(F64, 12, "float64", 8) X(BF16, 13, "bfloat16", 2) X(C64, 14, "complex64", 8) \
  X(C128, 15, "complex128", 16) X(F8E5M2, 16, "float8_e5m2", 1) \
  X(F8E4M3FN, 17, "float8_e4m3fn", 1) X(F8E4M3B11FNUZ, 18, "float8_e4m3b11fnuz", 1) \
  X(F8E5M2FNUZ, 19, "float8_e5m2fnuz", 1) X(F8E4M3FNUZ, 20, "float8_e4m3fnuz", 1) \
  X(S4, 21, "int4", 1) X(U4, 22, "uint4", 1) X(TOKEN, 23, "token", 0) X(S2, 24, "int2", 1) \
  X(U2, 25, "uint2", 1) X(F8E4M3, 26, "float8_e4m3", 1) X(F8E3M4, 27, "float8_e3m4", 1) \
  X(F8E8M0FNU, 28, "float8_e8m0fnu", 1) X(F4E2M1FN, 29, "float4_e2m1fn", 1)

// RECORD(our name, PJRT's name, fields), where a field is F(type, name).
#define CANN_PJRT_RECORDS(RECORD, F) \
  RECORD(Source, PJRT_Program, F(size_t, struct_size) F(void*, extension_start) \
    F(const char*, code) F(size_t, code_size) F(const char*, format) F(size_t, format_size)) \
  RECORD(ExecuteOptions, PJRT_ExecuteOptions, F(size_t, struct_size) F(void*, extension_start) \
    F(void*, send_callbacks) F(void*, recv_callbacks) F(size_t, num_send_ops) \
    F(size_t, num_recv_ops) F(int, launch_id) F(const int64_t*, non_donatable_input_indices) \
    F(size_t, num_non_donatable_input_indices)) \
  RECORD(IntegerList, PJRT_NamedValue, F(size_t, struct_size) F(void*, extension_start) \
    F(const char*, name) F(size_t, name_size) F(ValueType, type) \
    F(const int64_t*, int64_array_value) F(size_t, value_size)) \
  RECORD(LogicalId, PJRT_LogicalDeviceIds, F(int, replica) F(int, partition)) \
  RECORD(Version, PJRT_Api_Version, F(size_t, struct_size) F(void*, extension_start) \
    F(int, major_version) F(int, minor_version)) \
  RECORD(FailureMethods, PJRT_Error_FunctionTable, F(size_t, struct_size) \
    F(size_t, instance_size) F(void*, extension_start) F(DestroyFailure, destroy) \
    F(GetMessage, message) F(GetCode, get_code) F(VisitPayloads, for_each_payload)) \
  RECORD(MemoryMethods, PJRT_Memory_FunctionTable, F(size_t, struct_size) \
    F(void*, extension_start) F(size_t, instance_struct_size) F(GetUserData, get_user_data) \
    F(SetUserData, set_user_data))

// CALL(name, position in the table, the fields that follow the size and the extension pointer).
#define CANN_PJRT_CALLS(CALL, F) \
  CALL(Error_Destroy, 0, F(Failure*, error)) \
  CALL(Error_Message, 1, F(const Failure*, error) F(const char*, message) \
    F(size_t, message_size)) \
  CALL(Error_GetCode, 2, F(const Failure*, error) F(Code, code)) \
  CALL(Error_ForEachPayload, 132,) \
  CALL(Plugin_Initialize, 3,) \
  CALL(Plugin_Attributes, 4, F(const IntegerList*, attributes) F(size_t, num_attributes)) \
  CALL(Event_Destroy, 5, F(Event*, event)) \
  CALL(Event_IsReady, 6, F(Event*, event) F(bool, is_ready)) \
  CALL(Event_Error, 7, F(Event*, event)) \
  CALL(Event_Await, 8, F(Event*, event)) \
  CALL(Event_OnReady, 9, F(Event*, event) F(ReadyCallback, callback) F(void*, user_arg)) \
  CALL(Client_Create, 10, F(const void*, create_options) F(size_t, num_options) \
    F(void*, kv_get_callback) F(void*, kv_get_user_arg) F(void*, kv_put_callback) \
    F(void*, kv_put_user_arg) F(Client*, client)) \
  CALL(Client_Destroy, 11,) \
  CALL(Client_PlatformName, 12, F(Client*, client) F(const char*, platform_name) \
    F(size_t, platform_name_size)) \
  CALL(Client_ProcessIndex, 13, F(Client*, client) F(int, process_index)) \
  CALL(Client_PlatformVersion, 14, F(Client*, client) F(const char*, platform_version) \
    F(size_t, platform_version_size)) \
  CALL(Client_Devices, 15, F(Client*, client) F(Device* const*, devices) F(size_t, num_devices)) \
  CALL(Client_AddressableDevices, 16, F(Client*, client) F(Device* const*, addressable_devices) \
    F(size_t, num_addressable_devices)) \
  CALL(Client_LookupDevice, 17, F(Client*, client) F(int, id) F(Device*, device)) \
  CALL(Client_LookupAddressableDevice, 18, F(Client*, client) F(int, local_hardware_id) \
    F(Device*, addressable_device)) \
  CALL(Client_AddressableMemories, 19, F(Client*, client) \
    F(Memory* const*, addressable_memories) F(size_t, num_addressable_memories)) \
  CALL(Client_Compile, 20, F(Client*, client) F(const Source*, program) \
    F(const char*, compile_options) F(size_t, compile_options_size) F(Executable*, executable)) \
  CALL(Client_BufferFromHostBuffer, 22, F(Client*, client) F(const void*, data) \
    F(ElementType, type) F(const int64_t*, dims) F(size_t, num_dims) \
    F(const int64_t*, byte_strides) F(size_t, num_byte_strides) F(int, host_buffer_semantics) \
    F(Device*, device) F(Memory*, memory) F(void*, device_layout) \
    F(Event*, done_with_host_buffer) F(Buffer*, buffer)) \
  CALL(DeviceDescription_Id, 23, F(Device*, device_description) F(int, id)) \
  CALL(DeviceDescription_ProcessIndex, 24, F(Device*, device_description) F(int, process_index)) \
  CALL(DeviceDescription_Attributes, 25, F(Device*, device_description) \
    F(size_t, num_attributes) F(const void*, attributes)) \
  CALL(DeviceDescription_Kind, 26, F(Device*, device_description) F(const char*, device_kind) \
    F(size_t, device_kind_size)) \
  CALL(DeviceDescription_DebugString, 27, F(Device*, device_description) \
    F(const char*, debug_string) F(size_t, debug_string_size)) \
  CALL(DeviceDescription_ToString, 28, F(Device*, device_description) F(const char*, to_string) \
    F(size_t, to_string_size)) \
  CALL(Device_GetDescription, 29, F(Device*, device) F(Device*, device_description)) \
  CALL(Device_IsAddressable, 30, F(Device*, device) F(bool, is_addressable)) \
  CALL(Device_LocalHardwareId, 31, F(Device*, device) F(int, local_hardware_id)) \
  CALL(Device_AddressableMemories, 32, F(Device*, device) F(Memory* const*, memories) \
    F(size_t, num_memories)) \
  CALL(Device_DefaultMemory, 33, F(Device*, device) F(Memory*, memory)) \
  CALL(Device_MemoryStats, 34, F(Device*, device) F(int64_t, bytes_in_use) \
    F(int64_t, peak_bytes_in_use) F(bool, peak_bytes_in_use_is_set) F(int64_t, num_allocs) \
    F(bool, num_allocs_is_set) F(int64_t, largest_alloc_size) F(bool, largest_alloc_size_is_set) \
    F(int64_t, bytes_limit) F(bool, bytes_limit_is_set) F(int64_t, bytes_reserved) \
    F(bool, bytes_reserved_is_set) F(int64_t, peak_bytes_reserved) \
    F(bool, peak_bytes_reserved_is_set) F(int64_t, bytes_reservable_limit) \
    F(bool, bytes_reservable_limit_is_set) F(int64_t, largest_free_block_bytes) \
    F(bool, largest_free_block_bytes_is_set) F(int64_t, pool_bytes) F(bool, pool_bytes_is_set) \
    F(int64_t, peak_pool_bytes) F(bool, peak_pool_bytes_is_set)) \
  CALL(Device_GetAttributes, 128, F(Device*, device) F(const void*, attributes) \
    F(size_t, num_attributes) F(void*, device_attributes) F(Deleter, attributes_deleter)) \
  CALL(Memory_Id, 35, F(Memory*, memory) F(int, id)) \
  CALL(Memory_Kind, 36, F(Memory*, memory) F(const char*, kind) F(size_t, kind_size)) \
  CALL(Memory_Kind_Id, 97, F(Memory*, memory) F(int, kind_id)) \
  CALL(Memory_DebugString, 37, F(Memory*, memory) F(const char*, debug_string) \
    F(size_t, debug_string_size)) \
  CALL(Memory_ToString, 38, F(Memory*, memory) F(const char*, to_string) \
    F(size_t, to_string_size)) \
  CALL(Memory_AddressableByDevices, 39, F(Memory*, memory) F(Device* const*, devices) \
    F(size_t, num_devices)) \
  CALL(Executable_Destroy, 40, F(Executable*, executable)) \
  CALL(Executable_Name, 41, F(Executable*, executable) F(const char*, executable_name) \
    F(size_t, executable_name_size)) \
  CALL(Executable_NumReplicas, 42, F(Executable*, executable) F(size_t, num_replicas)) \
  CALL(Executable_NumPartitions, 43, F(Executable*, executable) F(size_t, num_partitions)) \
  CALL(Executable_NumOutputs, 44, F(Executable*, executable) F(size_t, num_outputs)) \
  CALL(Executable_Fingerprint, 94, F(Executable*, executable) \
    F(const char*, executable_fingerprint) F(size_t, executable_fingerprint_size)) \
  CALL(Executable_OutputElementTypes, 90, F(Executable*, executable) \
    F(const ElementType*, output_types) F(size_t, num_output_types)) \
  CALL(Executable_OutputDimensions, 91, F(Executable*, executable) F(size_t, num_outputs) \
    F(const int64_t*, dims) F(const size_t*, dim_sizes)) \
  CALL(Executable_OutputMemoryKinds, 47, F(Executable*, executable) F(size_t, num_outputs) \
    F(const char* const*, memory_kinds) F(const size_t*, memory_kind_sizes)) \
  CALL(LoadedExecutable_Destroy, 50, F(Executable*, executable)) \
  CALL(LoadedExecutable_GetExecutable, 51, F(Executable*, loaded_executable) \
    F(Executable*, executable)) \
  CALL(LoadedExecutable_AddressableDevices, 52, F(Executable*, executable) \
    F(Device* const*, addressable_devices) F(size_t, num_addressable_devices)) \
  CALL(LoadedExecutable_AddressableDeviceLogicalIds, 130, F(Executable*, executable) \
    F(const LogicalId*, addressable_device_logical_ids) \
    F(size_t, num_addressable_device_logical_ids)) \
  CALL(LoadedExecutable_GetDeviceAssignment, 117, F(Executable*, executable) \
    F(const char*, serialized_bytes) F(size_t, serialized_bytes_size) \
    F(void*, serialized_device_assignment) F(Deleter, serialized_device_assignment_deleter)) \
  CALL(LoadedExecutable_IsDeleted, 54, F(Executable*, executable) F(bool, is_deleted)) \
  CALL(LoadedExecutable_Execute, 55, F(Executable*, executable) \
    F(const ExecuteOptions*, options) F(Buffer* const* const*, argument_lists) \
    F(size_t, num_devices) F(size_t, num_args) F(Buffer** const*, output_lists) \
    F(Event**, device_complete_events) F(Device*, execute_device)) \
  CALL(Buffer_Destroy, 58, F(Buffer*, buffer)) \
  CALL(Buffer_ElementType, 59, F(Buffer*, buffer) F(ElementType, type)) \
  CALL(Buffer_Dimensions, 60, F(Buffer*, buffer) F(const int64_t*, dims) F(size_t, num_dims)) \
  CALL(Buffer_UnpaddedDimensions, 61, F(Buffer*, buffer) F(const int64_t*, unpadded_dims) \
    F(size_t, num_dims)) \
  CALL(Buffer_DynamicDimensionIndices, 62, F(Buffer*, buffer) \
    F(const size_t*, dynamic_dim_indices) F(size_t, num_dynamic_dims)) \
  CALL(Buffer_OnDeviceSizeInBytes, 64, F(Buffer*, buffer) F(size_t, on_device_size_in_bytes)) \
  CALL(Buffer_Device, 65, F(Buffer*, buffer) F(Device*, device)) \
  CALL(Buffer_Memory, 66, F(Buffer*, buffer) F(Memory*, memory)) \
  CALL(Buffer_Delete, 67, F(Buffer*, buffer)) \
  CALL(Buffer_IsDeleted, 68, F(Buffer*, buffer) F(bool, is_deleted)) \
  CALL(Buffer_IsOnCpu, 71, F(Buffer*, buffer) F(bool, is_on_cpu)) \
  CALL(Buffer_ReadyEvent, 72, F(Buffer*, buffer) F(Event*, event)) \
  CALL(Buffer_UnsafePointer, 73, F(Buffer*, buffer) F(uintptr_t, buffer_pointer)) \
  CALL(Buffer_ToHostBuffer, 70, F(Buffer*, src) F(void*, host_layout) F(void*, dst) \
    F(size_t, dst_size) F(Event*, event)) \
  CALL(Buffer_CopyToMemory, 92, F(Buffer*, buffer) F(Memory*, dst_memory) F(Buffer*, dst_buffer))

// clang-format on

#define FIELD(type, name) type name;
#define RECORD(name, theirs, fields) \
  struct name {                      \
    fields                           \
  };
#define CALL(name, position, fields) \
  struct name {                      \
    size_t struct_size;              \
    void* extension_start;           \
    fields                           \
  };
CANN_PJRT_RECORDS(RECORD, FIELD)
CANN_PJRT_CALLS(CALL, FIELD)
#undef CALL
#undef RECORD
#undef FIELD

using Entry = Failure* (*)(void* arguments);

struct Table {
  size_t struct_size;
  void* extension_start;
  Version pjrt_api_version;
  Entry entries[kEntryCount];
};

}  // namespace jax_cann::pjrt
