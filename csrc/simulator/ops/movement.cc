// Operators that make, convert, select or rearrange elements.
#include <cmath>
#include <cstring>

#include "simulator/ops/loops.h"

namespace jax_cann::simulator {
namespace {

constexpr Types kAll = kReal + kComplex;

void RequireConvertible(aclDataType from, aclDataType to) {
  Require(from == to || !(IsComplex(from) || IsComplex(to)),
          "the simulator only moves complex numbers");
}

// Before the 950, CANN promises three conversions only for values that fit a narrower type.
aclDataType Bottleneck(Chip chip, aclDataType from, aclDataType to) {
  if (chip == Chip::k950) return to;
  if (from == ACL_INT32 && to == ACL_INT8) return ACL_FLOAT16;
  const bool wide =
      (from == ACL_FLOAT && to == ACL_INT64) || (from == ACL_INT64 && to == ACL_FLOAT);
  return wide ? ACL_INT32 : to;
}

void LaunchCopy(Plan& plan) {
  const aclDataType from = plan.inputs[0]->dtype, to = plan.output->dtype;
  RequireConvertible(from, to);
  plan.in_place = true;
  plan.kernel = [via = Bottleneck(plan.chip, from, to)](const Views& in, const View& out) {
    if (via == out.dtype) return Copy(out, in[0]);
    Map(in[0], in[0], out, via, via, [](auto x) { return x; });
  };
}

void Cast(Plan& plan) {
  RequireShape(plan.Output(2, kAll), plan.Input(0, kAll).dims);
  if (plan.Integer(1) != plan.output->dtype && plan.output->count() > 0) {
    Fail(ACLNN_ERR_INNER_NULLPTR, "the output is not of the type that was asked for");
  }
  LaunchCopy(plan);
}

void InplaceCopy(Plan& plan) {
  const Tensor& to = plan.Output(0, kAll);
  RequireShape(to, Broadcast(to.dims, plan.Input(1, kAll).dims));
  LaunchCopy(plan);
}

void Where(Plan& plan) {
  const Tensor& condition = plan.Input(0, Types(ACL_BOOL) + ACL_UINT8);
  const Tensor &a = plan.Input(1, kAll), &b = plan.Input(2, kAll), &out = plan.Output(3, kAll);
  RequireShape(out, Broadcast(condition.dims, Broadcast(a.dims, b.dims)));
  const aclDataType dtype = Promote(a.dtype, b.dtype);
  RequireConvertible(dtype, out.dtype);
  plan.in_place = true;
  plan.kernel = [=](const Views& in, const View& y) {
    const Temporary chosen(dtype, y.dims, y.saturates), otherwise(dtype, y.dims, y.saturates);
    Copy(chosen, in[1]), Copy(otherwise, in[2]);
    Reader<int64_t> holds(in[0].BroadcastTo(y.dims), in[0].dtype);
    const int64_t width = Width(dtype), end = y.count() * width;
    for (int64_t at = 0; at < end; at += width) {
      if (!holds.Next()) std::memcpy(chosen.data + at, otherwise.data + at, width);
    }
    Copy(y, chosen);
  };
}

// If the range and the output differ in length, the shorter one decides what is written.
void Arange(Plan& plan) {
  const aclDataType dtype = plan.Output(3, kFloats + kIndices).dtype;
  InDomain(dtype, [&](auto zero) {
    using T = decltype(zero);
    auto value = [&](int position) { return ValueOf<T>(plan.ScalarAt(position, kCommon)); };
    const T start = value(0), end = value(1), step = value(2);
    Require(step > 0 ? start <= end : step < 0 && start >= end, "the step must lead to the end");
    const double length = std::ceil(static_cast<double>(end - start) / step);
    plan.kernel = [=](const Views&, const View& out) {
      Writer<T> values(out, dtype);
      const int64_t count = std::min<double>(length, out.count());
      for (int64_t i = 0; i < count; ++i) values.Put(start + i * step);
    };
  });
}

// There is no limit to the number of tensors: CANN joins them 32 at a time.
void Cat(Plan& plan) {
  constexpr Types kTypes = kCommon + ACL_COMPLEX64 + On950(kWideUnsigned);
  std::vector<const Tensor*> parts = plan.Inputs(0, kTypes);
  const Tensor& out = plan.Output(2, kTypes);
  auto is_ignored = [](const Tensor* part) { return part->dims == Shape{0}; };
  parts.erase(std::remove_if(parts.begin(), parts.end(), is_ignored), parts.end());
  if (parts.empty()) return;
  Require(parts[0]->rank() > 0, "scalars cannot be joined");
  const int axis = Axis(plan.Integer(1), *parts[0]);
  aclDataType dtype = parts[0]->dtype;
  Shape shape = parts[0]->dims;
  int64_t length = 0;
  for (const Tensor* part : parts) {
    dtype = Promote(dtype, part->dtype);
    length += shape[axis] = part->dims[axis];
    RequireShape(*part, shape);
  }
  shape[axis] = length;
  RequireConvertible(dtype, out.dtype);
  RequireCastable(dtype, out);
  RequireShape(out, shape);
  plan.ReserveCasts(dtype, dtype);
  plan.kernel = [=](const Views& in, const View& y) {
    int64_t start = 0;
    for (const View& part : in) {
      if (part.count() == 0) continue;
      Copy(y.Slice(axis, start, part.dims[axis]), part);
      start += part.dims[axis];
    }
  };
}

void Flip(Plan& plan) {
  constexpr Types kTypes = kCommon + kComplex + On950(kWideUnsigned);
  const Tensor &x = plan.Input(0, kTypes), &out = plan.Output(2, kTypes);
  RequireSameType(x.dtype, out.dtype);
  RequireShape(out, x.dims);
  plan.kernel = [axes = Axes(plan.Array(1), x)](const Views& in, const View& y) {
    View flipped = in[0];
    for (int axis = 0; axis < y.rank(); ++axis) {
      if (!(axes >> axis & 1)) continue;
      flipped = flipped.Slice(axis, y.dims[axis] - 1, y.dims[axis]);
      flipped.strides[axis] *= -1;
    }
    Copy(y, flipped);
  };
}

// Checks that `rows` is `whole` with one slice along the axis for each index, and gives the axis.
int CheckIndexing(const Plan& plan, const Tensor& whole, const Tensor& index, const Tensor& rows) {
  const int axis = Axis(plan.Integer(1), whole);
  RequireSameType(whole.dtype, rows.dtype);
  Require(index.rank() <= 1, "the index has more than one axis");
  Shape shape = whole.dims;
  shape[axis] = index.count();
  Require(whole.rank() > 0 || index.count() == 1, "a scalar takes one index");
  RequireShape(rows, shape);
  return axis;
}

// Calls `f(slice of whole, slice of rows)` for each index. CANN neither wraps nor clamps them, and
// promises no order among equal ones: here the first comes last.
template <typename F>
void ForEachIndex(int axis, const View& whole, const View& index, const View& rows, F f) {
  const int64_t limit = whole.rank() ? whole.dims[axis] : 1;
  Reader<int64_t> reader(index, index.dtype);
  std::vector<int64_t> indices(index.count());
  for (int64_t& at : indices) {
    at = reader.Next();
    if (0 <= at && at < limit) continue;
    Misuse(ACL_ERROR_RT_VECTOR_CORE_EXCEPTION, "the index ", at, " is outside an axis of ", limit);
  }
  for (size_t i = indices.size(); i-- > 0;)
    f(whole.Slice(axis, indices[i], 1), rows.Slice(axis, i, 1));
}

void IndexSelect(Plan& plan) {
  const Tensor &x = plan.Input(0, kAll), &index = plan.Input(2, kIndices);
  const int axis = CheckIndexing(plan, x, index, plan.Output(3, kAll));
  if (x.count() == 0) return;
  plan.kernel = [=](const Views& in, const View& out) {
    ForEachIndex(axis, in[0], in[1], out, [](const View& from, const View& to) { Copy(to, from); });
  };
}

// CANN's kernels add in place, and the sum is then copied to the output. So `self` is overwritten,
// unless it was first copied or cast, or the type is one that goes to the AI CPU.
bool OverwritesSelf(const Plan& plan, const Tensor& self) {
  if (plan.chip == Chip::kA2A3 && self.dtype == ACL_BF16) return self.IsDense() && !plan.Integer(1);
  constexpr Types kOnCore =
      kNpuFloats + (Types(ACL_INT32) + ACL_INT16).OnlyOn(Chip::kA2A3) + On950(kIntegers + ACL_BOOL);
  return self.IsDense() && kOnCore.Has(plan.chip, self.dtype);
}

void IndexAdd(Plan& plan) {
  const Tensor &self = plan.Input(0, kCommon), &index = plan.Input(2, kIndices);
  const Tensor &source = plan.Input(3, kCommon), &out = plan.Output(5, kCommon);
  const int axis = CheckIndexing(plan, self, index, source);
  RequireSameType(self.dtype, out.dtype);
  RequireShape(out, self.dims);
  const Scalar alpha = plan.ScalarAt(4, kReal);
  if (source.count() == 0) return;  // The output is left unwritten.
  plan.in_place = true;
  plan.kernel = [=, overwrites = OverwritesSelf(plan, self)](const Views& in, const View& y) {
    Copy(y, in[0]);
    InDomain(y.dtype, [&](auto zero) {
      using T = decltype(zero);
      ForEachIndex(axis, y, in[1], in[2],
                   [a = ValueOf<T>(alpha)](const View& sum, const View& row) {
                     Map(sum, row, sum, sum.dtype, sum.dtype,
                         [a](T total, T term) { return total + a * term; });
                   });
    });
    if (overwrites) Copy(in[0], y);
  };
}

void InplaceIndexCopy(Plan& plan) {
  constexpr Types kTypes = kCommon + kComplex + On950(kWideUnsigned - ACL_UINT16);
  const Tensor &index = plan.Input(2, kIndices), &source = plan.Input(3, kTypes);
  const int axis = CheckIndexing(plan, plan.Output(0, kTypes), index, source);
  if (index.count() == 0) return;
  plan.kernel = [=](const Views& in, const View& out) {
    ForEachIndex(axis, out, in[0], in[1], Copy);
  };
}

}  // namespace

Table MovementOperators() {
  return {
      {"Cast", Cast},
      {"InplaceCopy", InplaceCopy},
      {"SWhere", Where},
      {"Arange", Arange},
      {"Cat", Cat},
      {"Flip", Flip},
      {"IndexSelect", IndexSelect},
      {"IndexAdd", IndexAdd},
      {"InplaceIndexCopy", InplaceIndexCopy},
  };
}

}  // namespace jax_cann::simulator
