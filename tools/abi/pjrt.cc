// Compiles only if csrc/pjrt/abi.h agrees with XLA's own header.
#include <type_traits>

#include "pjrt/abi.h"
#include "xla/pjrt/c/pjrt_c_api.h"

namespace ours = jax_cann::pjrt;

// Our objects have other names than theirs, so pointers are compared by their depth.
template <typename T>
constexpr int Depth() {
  if constexpr (std::is_pointer_v<T>) return 1 + Depth<std::remove_pointer_t<T>>();
  return 0;
}

template <typename Ours, typename Theirs>
constexpr bool Agree() {
  if constexpr (std::is_pointer_v<Ours>) {
    return std::is_pointer_v<Theirs> &&
           (std::is_void_v<std::remove_pointer_t<Ours>> || Depth<Ours>() == Depth<Theirs>());
  }
  return std::is_enum_v<Theirs> ? sizeof(Ours) == sizeof(Theirs) : std::is_same_v<Ours, Theirs>;
}

#define FIELD(type, name)                                        \
  static_assert(offsetof(Ours, name) == offsetof(Theirs, name)); \
  static_assert(Agree<type, decltype(Theirs::name)>());

#define RECORD(name, theirs, fields) \
  namespace check_##name {           \
    using namespace ours;            \
    using Ours = ours::name;         \
    using Theirs = theirs;           \
    fields                           \
  }

#define CALL(name, position, fields)                                     \
  RECORD(name, PJRT_##name##_Args, FIELD(void*, extension_start) fields) \
  static_assert(offsetof(PJRT_Api, PJRT_##name) ==                       \
                offsetof(ours::Table, entries) + position * sizeof(ours::Entry));

CANN_PJRT_RECORDS(RECORD, FIELD)
CANN_PJRT_CALLS(CALL, FIELD)

#define X(name, value, numpy_name, bytes) static_assert(PJRT_Buffer_Type_##name == value);
CANN_PJRT_ELEMENT_TYPES(X)

static_assert(PJRT_API_MAJOR == ours::kMajorVersion && PJRT_API_MINOR >= ours::kMinorVersion);
static_assert(PJRT_API_MINOR > ours::kMinorVersion || sizeof(PJRT_Api) == sizeof(ours::Table));
static_assert(offsetof(PJRT_Api, pjrt_api_version) == offsetof(ours::Table, pjrt_api_version));
static_assert(PJRT_Error_Code_RESOURCE_EXHAUSTED == int(ours::Code::kResourceExhausted));
static_assert(PJRT_Error_Code_UNIMPLEMENTED == int(ours::Code::kUnimplemented));
static_assert(PJRT_Error_Code_INTERNAL == int(ours::Code::kInternal));
static_assert(PJRT_NamedValue_kInt64List == int(ours::ValueType::kIntegerList));
static_assert(offsetof(PJRT_Error, vtable) == 0 && sizeof(PJRT_Error) == sizeof(void*));
static_assert(offsetof(PJRT_Memory, vtable) == 0 && sizeof(PJRT_Memory) == sizeof(void*));
