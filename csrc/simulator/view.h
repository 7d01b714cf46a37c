// Strided arrays in host memory, as kernels see them, and conversion between data types.
//
// Kernels compute in two types: double for every floating type, and int64_t for the others. A
// Reader and a Writer do the rounding or wrapping that makes this the arithmetic of a narrow type.
// Floats round to nearest even, and integers wrap. Float to integer truncates, takes NaN to 0, and
// saturates at 32 or 64 bits.
#pragma once

#include <vector>

#include "simulator/layout.h"

namespace jax_cann::simulator {

struct View : Layout {
  View BroadcastTo(const Shape& shape) const;
  View Slice(int axis, int64_t start, int64_t length) const;
  View MovedLast(uint32_t axes) const;  // Each bit is an axis.

  char* data;
  bool saturates;  // Whether a result that is inf becomes the largest number, and NaN becomes 0.
};

// A dense array that a kernel keeps between its steps.
class Temporary : public View {
 public:
  Temporary(aclDataType dtype, const Shape& dims, bool saturates);
  Temporary(const Temporary&) = delete;

 private:
  std::vector<char> bytes_;
};

// Visits a view's elements in row-major order.
class Cursor {
 public:
  explicit Cursor(const View& view);
  char* Next() { return Advance(1); }
  void Read(char* to, int64_t count);
  void Write(const char* from, int64_t count);

 private:
  char* Advance(int64_t count);  // Gives the old position. It cannot go past the end of a row.

  char* const data_;
  const int64_t width_;
  int64_t offset_ = 0;
  Shape dims_, strides_, index_;  // The fastest axis comes first, and strides count bytes.
};

template <typename T>
void Decode(aclDataType dtype, const char* from, int64_t count, T* to);

// The nearest value of a floating type.
double Round(aclDataType dtype, double value);

// Broadcasts and converts. Between equal types it moves the bits untouched.
void Copy(const View& to, const View& from);

inline constexpr int64_t kChunk = 256;

// Reads a view's elements one by one, after casting them to the type `as`.
template <typename T>
class Reader {
 public:
  Reader(const View& view, aclDataType as);
  T Next() {
    if (next_ == end_) Refill();
    return *next_++;
  }

 private:
  void Refill();

  Cursor cursor_;
  const aclDataType dtype_, as_;
  const bool saturates_;
  int64_t left_;
  T values_[kChunk];
  const T *next_ = nullptr, *end_ = nullptr;
};

// Rounds results to the type `as`, and casts those to the view's type. The last chunk is written
// when the writer goes.
template <typename T>
class Writer {
 public:
  Writer(const View& view, aclDataType as);
  ~Writer() { Flush(); }
  void Put(T value) {
    *next_++ = value;
    if (next_ == values_ + kChunk) Flush();
  }

 private:
  void Flush();

  Cursor cursor_;
  const aclDataType dtype_, as_;
  const bool saturates_;
  T values_[kChunk];
  T* next_ = values_;
};

// Calls `f` with a zero of the type that computes `dtype`.
template <typename F>
void InDomain(aclDataType dtype, F f) {
  IsFloating(dtype) ? f(double{}) : f(int64_t{});
}

template <typename T>
T ValueOf(const Scalar& scalar) {
  T value{};
  Decode(scalar.dtype, scalar.bytes, 1, &value);
  return value;
}

}  // namespace jax_cann::simulator
