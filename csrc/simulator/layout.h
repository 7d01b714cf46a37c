// Data types, shapes, and what CANN's descriptors hold.
#pragma once

#include <algorithm>
#include <string>

#include "acl/types.h"

namespace jax_cann::simulator {

constexpr int64_t Width(aclDataType dtype) {
#define X(constant, value, name, bytes) \
  if (dtype == constant) return bytes;
  ACL_DATA_TYPES(X)
#undef X
  return 0;
}

constexpr const char* Name(aclDataType dtype) {
#define X(constant, value, name, bytes) \
  if (dtype == constant) return name;
  ACL_DATA_TYPES(X)
#undef X
  return "unknown";
}

constexpr bool IsFloating(aclDataType dtype) {
  return dtype == ACL_FLOAT || dtype == ACL_FLOAT16 || dtype == ACL_BF16 || dtype == ACL_DOUBLE;
}

constexpr bool IsComplex(aclDataType dtype) {
  return dtype == ACL_COMPLEX64 || dtype == ACL_COMPLEX128;
}

// Dimensions or strides, held without an allocation.
class Shape {
 public:
  static constexpr int kCapacity = 12;  // No operator takes more than 8.

  Shape() = default;
  Shape(const int64_t* begin, const int64_t* end) {
    while (begin != end) push_back(*begin++);
  }
  Shape(std::initializer_list<int64_t> values) : Shape(values.begin(), values.end()) {}

  int size() const { return size_; }
  const int64_t* begin() const { return values_; }
  const int64_t* end() const { return values_ + size_; }
  int64_t& operator[](int axis) { return values_[axis]; }
  int64_t operator[](int axis) const { return values_[axis]; }
  int64_t back() const { return values_[size_ - 1]; }
  void push_back(int64_t value) { values_[size_++] = value; }
  bool operator==(const Shape& other) const {
    return std::equal(begin(), end(), other.begin(), other.end());
  }
  bool operator!=(const Shape& other) const { return !(*this == other); }

  int64_t Product() const {
    int64_t product = 1;
    for (int64_t value : *this) product *= value;
    return product;
  }
  std::string ToString() const;  // "[2,3]"

 private:
  int64_t values_[kCapacity] = {};
  int size_ = 0;
};

// Strides count elements.
struct Layout {
  static Layout Dense(aclDataType dtype, const Shape& dims);

  int rank() const { return dims.size(); }
  int64_t count() const { return dims.Product(); }
  int64_t Span() const;  // Elements from the first to the last, both included.
  bool IsDense() const;

  aclDataType dtype;
  Shape dims, strides;
};

struct Tensor : Layout {
  uintptr_t address;
  int64_t offset;
  int64_t storage_count;
};

struct Scalar {
  aclDataType dtype;
  alignas(8) char bytes[16];
};

}  // namespace jax_cann::simulator
