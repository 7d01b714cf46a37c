// Plain descriptions of the values that an aclnn operator takes.
#pragma once

#include <array>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "acl/types.h"

namespace jax_cann {

using Dims = std::vector<int64_t>;

int64_t ElementCount(const Dims& dims);
size_t ByteWidth(aclDataType dtype);
aclDataType DataTypeNamed(std::string_view numpy_name);
std::string Describe(aclDataType dtype, const Dims& dims);  // "float32[2,3]"

// A view of an allocation. Strides and offset count elements.
struct Layout {
  static Layout Dense(aclDataType dtype, Dims dims);

  aclDataType dtype;
  Dims dims;
  Dims strides;
  int64_t offset;
  Dims storage;  // The allocation's shape. Where it equals `dims`, CANN makes no extra copy.
};

struct Tensor {
  const Layout* layout;
  void* data;  // The start of the allocation, in device memory.
};

struct Scalar {
  aclDataType dtype;
  alignas(8) std::array<char, 16> bytes;
};

// int64_t stands for every integer, boolean and enumeration parameter.
using Argument = std::variant<Tensor, std::vector<Tensor>, Scalar, Dims, int64_t>;

}  // namespace jax_cann
