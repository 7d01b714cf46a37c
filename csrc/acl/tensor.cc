#include "acl/tensor.h"

#include <functional>
#include <numeric>

#include "acl/library.h"

namespace jax_cann {
namespace {

struct DataType {
  aclDataType code;
  std::string_view name;
  size_t bytes;
};

constexpr DataType kDataTypes[] = {
#define X(constant, value, name, bytes) {constant, name, bytes},
    ACL_DATA_TYPES(X)
#undef X
};

const DataType& Lookup(aclDataType dtype) {
  for (const DataType& type : kDataTypes) {
    if (type.code == dtype) return type;
  }
  throw Error("unknown aclDataType " + std::to_string(dtype));
}

}  // namespace

int64_t ElementCount(const Dims& dims) {
  return std::accumulate(dims.begin(), dims.end(), int64_t{1}, std::multiplies<>());
}

size_t ByteWidth(aclDataType dtype) { return Lookup(dtype).bytes; }

aclDataType DataTypeNamed(std::string_view numpy_name) {
  for (const DataType& type : kDataTypes) {
    if (type.name == numpy_name) return type.code;
  }
  throw Error("CANN has no data type " + std::string(numpy_name));
}

std::string Describe(aclDataType dtype, const Dims& dims) {
  std::string text = std::string(Lookup(dtype).name) + "[";
  for (size_t i = 0; i < dims.size(); ++i) text += (i ? "," : "") + std::to_string(dims[i]);
  return text + "]";
}

Layout Layout::Dense(aclDataType dtype, Dims dims) {
  Dims strides(dims.size(), 1);
  for (size_t i = dims.size(); i > 1; --i) strides[i - 2] = strides[i - 1] * dims[i - 1];
  return {dtype, dims, std::move(strides), 0, dims};
}

}  // namespace jax_cann
