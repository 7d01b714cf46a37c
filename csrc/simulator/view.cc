#include "simulator/view.h"

#include <cmath>
#include <cstring>
#include <limits>

namespace jax_cann::simulator {
namespace {

template <typename To, typename From>
To Bits(From from) {
  To to;
  std::memcpy(&to, &from, sizeof to);
  return to;
}

struct BFloat16 {
  static constexpr double kMax = 0x1.fep127;
  BFloat16() = default;
  explicit BFloat16(float value) {
    const auto wide = Bits<uint32_t>(value);
    bits = std::isnan(value) ? 0x7fc0 : (wide + 0x7fff + (wide >> 16 & 1)) >> 16;
  }
  operator float() const { return Bits<float>(uint32_t{bits} << 16); }
  uint16_t bits;
};

struct Float16 {
  static constexpr double kMax = 65504;
  Float16() = default;
  explicit Float16(float value) {
    const float size = std::fabs(value);
    const auto wide = Bits<uint32_t>(size);
    if (!(size < 65520)) {
      bits = std::isnan(size) ? 0x7e00 : 0x7c00;
    } else if (size < 0x1p-14f) {
      bits = Bits<uint32_t>(size + 0.5f);  // Next to 0.5, floats are one subnormal step apart.
    } else {
      bits = (wide - (112 << 23) + 0xfff + (wide >> 13 & 1)) >> 13;
    }
    bits |= std::signbit(value) << 15;
  }
  operator float() const {
    const uint32_t size = bits & 0x7fff;
    const float value = size < 0x400
                            ? size * 0x1p-24f
                            : Bits<float>((size << 13) + ((size < 0x7c00 ? 112 : 224) << 23));
    return bits >> 15 ? -value : value;
  }
  uint16_t bits;
};

struct Bool {
  operator bool() const { return byte != 0; }
  uint8_t byte;
};

// Calls `f` with a value of the type that stores `dtype`. Complex types are only ever moved.
template <typename F>
void WithStorage(aclDataType dtype, F f) {
  // clang-format off
  switch (dtype) {
    case ACL_FLOAT16: return f(Float16{});
    case ACL_BF16: return f(BFloat16{});
    case ACL_FLOAT: return f(float{});
    case ACL_DOUBLE: return f(double{});
    case ACL_BOOL: return f(Bool{});
    case ACL_INT8: return f(int8_t{});
    case ACL_INT16: return f(int16_t{});
    case ACL_INT32: return f(int32_t{});
    case ACL_INT64: return f(int64_t{});
    case ACL_UINT8: return f(uint8_t{});
    case ACL_UINT16: return f(uint16_t{});
    case ACL_UINT32: return f(uint32_t{});
    case ACL_UINT64: return f(uint64_t{});
    default: return;
  }
  // clang-format on
}

template <typename Integer>
Integer Truncate(double value) {
  using Limits = std::numeric_limits<Integer>;
  if (std::isnan(value)) return 0;
  if (value >= static_cast<double>(Limits::max())) return Limits::max();
  return value <= Limits::min() ? Limits::min() : static_cast<Integer>(value);
}

template <typename To, typename From>
To Cast(From value) {
  if constexpr (std::is_same_v<To, Bool>) {
    return {value != 0};
  } else if constexpr (std::is_integral_v<To> && std::is_same_v<From, double>) {
    return static_cast<To>(Truncate<std::conditional_t<(sizeof(To) < 4), int32_t, To>>(value));
  } else {
    return static_cast<To>(value);
  }
}

// The limit at which a saturating chip clamps. float64 runs on its CPU, which does not.
double Largest(aclDataType dtype) {
  if (dtype == ACL_FLOAT) return std::numeric_limits<float>::max();
  return dtype == ACL_FLOAT16 ? Float16::kMax : dtype == ACL_BF16 ? BFloat16::kMax : 0;
}

template <typename T>
void Encode(aclDataType dtype, bool saturates, const T* from, int64_t count, char* to) {
  if (const double limit = saturates ? Largest(dtype) : 0) {
    for (int64_t i = 0; i < count; ++i) {
      const double value = std::isnan(from[i]) ? 0 : std::clamp<double>(from[i], -limit, limit);
      Encode(dtype, false, &value, 1, to + i * Width(dtype));
    }
    return;
  }
  WithStorage(dtype, [&](auto stored) {
    for (int64_t i = 0; i < count; ++i) {
      stored = Cast<decltype(stored)>(from[i]);
      std::memcpy(to + i * sizeof stored, &stored, sizeof stored);
    }
  });
}

// A chunk of elements of any type.
struct Chunk {
  void Convert(aclDataType from, aclDataType to, bool saturates, int64_t count) {
    if (from == to) return;
    InDomain(IsFloating(from) ? from : to, [&](auto zero) {
      decltype(zero) values[kChunk];
      Decode(from, bytes, count, values);
      Encode(to, saturates, values, count, bytes);
    });
  }
  alignas(16) char bytes[kChunk * 16];
};

void Move(char* to, int64_t to_stride, const char* from, int64_t from_stride, int64_t width,
          int64_t count) {
  auto each = [&](auto bytes) {
    for (int64_t i = 0; i < count; ++i)
      std::memcpy(to + i * to_stride, from + i * from_stride, bytes);
  };
  if (to_stride == width && from_stride == width) {
    std::memcpy(to, from, count * width);
  } else if (width == 4) {
    each(std::integral_constant<size_t, 4>());
  } else if (width == 2) {
    each(std::integral_constant<size_t, 2>());
  } else {
    each(width);
  }
}

}  // namespace

std::string Shape::ToString() const {
  std::string text;
  for (int64_t value : *this) text += (text.empty() ? "" : ",") + std::to_string(value);
  return "[" + text + "]";
}

Layout Layout::Dense(aclDataType dtype, const Shape& dims) {
  Layout layout{dtype, dims, dims};
  int64_t stride = 1;
  for (int axis = dims.size(); axis-- > 0; stride *= dims[axis]) layout.strides[axis] = stride;
  return layout;
}

int64_t Layout::Span() const {
  int64_t span = 1;
  for (int axis = 0; axis < rank(); ++axis) span += strides[axis] * (dims[axis] - 1);
  return count() == 0 ? 0 : span;
}

bool Layout::IsDense() const {
  int64_t stride = 1;
  for (int axis = rank(); axis-- > 0; stride *= dims[axis]) {
    if (dims[axis] != 1 && strides[axis] != stride) return count() == 0;
  }
  return true;
}

View View::BroadcastTo(const Shape& shape) const {
  View view{{dtype, shape, {}}, data, saturates};
  for (int axis = rank() - shape.size(); axis < rank(); ++axis) {
    view.strides.push_back(axis < 0 || dims[axis] == 1 ? 0 : strides[axis]);
  }
  return view;
}

View View::Slice(int axis, int64_t start, int64_t length) const {
  View view = *this;
  if (rank() == 0) return view;  // CANN takes a scalar to have one axis of length 1.
  view.dims[axis] = length;
  view.data += start * strides[axis] * Width(dtype);
  return view;
}

View View::MovedLast(uint32_t axes) const {
  View view{{dtype, {}, {}}, data, saturates};
  for (uint32_t moved : {0, 1}) {
    for (int axis = 0; axis < rank(); ++axis) {
      if ((axes >> axis & 1) != moved) continue;
      view.dims.push_back(dims[axis]);
      view.strides.push_back(strides[axis]);
    }
  }
  return view;
}

Temporary::Temporary(aclDataType dtype, const Shape& dims, bool saturates)
    : View{Dense(dtype, dims), nullptr, saturates}, bytes_(count() * Width(dtype)) {
  data = bytes_.data();
}

Cursor::Cursor(const View& view) : data_(view.data), width_(Width(view.dtype)) {
  dims_ = {1}, strides_ = {width_}, index_ = {0};
  for (int axis = view.rank(); axis-- > 0;) {
    const int64_t dim = view.dims[axis], stride = view.strides[axis] * width_;
    const int last = dims_.size() - 1;
    if (dim == 1) continue;
    if (dims_[last] == 1) strides_[last] = stride;
    if (stride == dims_[last] * strides_[last]) {
      dims_[last] *= dim;
    } else {
      dims_.push_back(dim), strides_.push_back(stride), index_.push_back(0);
    }
  }
}

char* Cursor::Advance(int64_t count) {
  char* const position = data_ + offset_;
  for (int axis = 0; axis < dims_.size(); ++axis, count = 1) {
    offset_ += count * strides_[axis];
    if ((index_[axis] += count) < dims_[axis]) break;
    offset_ -= dims_[axis] * strides_[axis];
    index_[axis] = 0;
  }
  return position;
}

void Cursor::Read(char* to, int64_t count) {
  for (int64_t run; count > 0; count -= run, to += run * width_) {
    run = std::min(count, dims_[0] - index_[0]);
    Move(to, width_, Advance(run), strides_[0], width_, run);
  }
}

void Cursor::Write(const char* from, int64_t count) {
  for (int64_t run; count > 0; count -= run, from += run * width_) {
    run = std::min(count, dims_[0] - index_[0]);
    Move(Advance(run), strides_[0], from, width_, width_, run);
  }
}

template <typename T>
void Decode(aclDataType dtype, const char* from, int64_t count, T* to) {
  WithStorage(dtype, [&](auto stored) {
    for (int64_t i = 0; i < count; ++i) {
      std::memcpy(&stored, from + i * sizeof stored, sizeof stored);
      if constexpr (std::is_integral_v<decltype(stored)>) {
        to[i] = stored;
      } else {
        to[i] = Cast<T, double>(stored);
      }
    }
  });
}

double Round(aclDataType dtype, double value) {
  if (dtype == ACL_FLOAT16) return Cast<Float16>(value);
  if (dtype == ACL_BF16) return Cast<BFloat16>(value);
  return dtype == ACL_FLOAT ? Cast<float>(value) : value;
}

void Copy(const View& to, const View& from) {
  Cursor source(from.BroadcastTo(to.dims)), destination(to);
  Chunk chunk;
  for (int64_t left = to.count(); left > 0; left -= kChunk) {
    const int64_t count = std::min(left, kChunk);
    source.Read(chunk.bytes, count);
    chunk.Convert(from.dtype, to.dtype, to.saturates, count);
    destination.Write(chunk.bytes, count);
  }
}

template <typename T>
Reader<T>::Reader(const View& view, aclDataType as)
    : cursor_(view), dtype_(view.dtype), as_(as), saturates_(view.saturates), left_(view.count()) {}

template <typename T>
void Reader<T>::Refill() {
  const int64_t count = std::min(left_, kChunk);
  Chunk chunk;
  cursor_.Read(chunk.bytes, count);
  chunk.Convert(dtype_, as_, saturates_, count);
  Decode(as_, chunk.bytes, count, values_);
  left_ -= count, next_ = values_, end_ = values_ + count;
}

template <typename T>
Writer<T>::Writer(const View& view, aclDataType as)
    : cursor_(view), dtype_(view.dtype), as_(as), saturates_(view.saturates) {}

template <typename T>
void Writer<T>::Flush() {
  const int64_t count = next_ - values_;
  Chunk chunk;
  Encode(as_, saturates_, values_, count, chunk.bytes);
  chunk.Convert(as_, dtype_, saturates_, count);
  cursor_.Write(chunk.bytes, count);
  next_ = values_;
}

template void Decode(aclDataType, const char*, int64_t, double*);
template void Decode(aclDataType, const char*, int64_t, int64_t*);
template class Reader<double>;
template class Reader<int64_t>;
template class Writer<double>;
template class Writer<int64_t>;

}  // namespace jax_cann::simulator
