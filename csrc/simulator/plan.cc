#include "simulator/plan.h"

namespace jax_cann::simulator {
namespace {

const std::shared_ptr<Tensor>& Checked(const Plan& plan, const void* handle, Types types) {
  if (!handle) Fail(ACLNN_ERR_PARAM_NULLPTR, "a tensor is null");
  const auto& tensor = TheState().tensors.Get(handle);
  plan.RequireType(tensor->dtype, types);
  Require(tensor->rank() <= 8, "a tensor has more than 8 axes");
  return tensor;
}

}  // namespace

const Tensor& Plan::Add(const void* handle, Types types) {
  inputs.reserve(3);
  return *inputs.emplace_back(Checked(*this, handle, types));
}

const Tensor& Plan::Output(int position, Types types) {
  output = Checked(*this, arguments[position].handle, types);
  return *output;
}

std::vector<const Tensor*> Plan::Inputs(int position, Types types) {
  std::vector<const Tensor*> tensors;
  for (const aclTensor* handle : *TheState().lists.Get(arguments[position].handle)) {
    tensors.push_back(&Add(handle, types));
  }
  return tensors;
}

const Scalar& Plan::ScalarAt(int position, Types types) const {
  const Scalar& scalar = *TheState().scalars.Get(arguments[position].handle);
  RequireType(scalar.dtype, types);
  return scalar;
}

const std::vector<int64_t>& Plan::Array(int position) const {
  return *TheState().arrays.Get(arguments[position].handle);
}

void Plan::RequireType(aclDataType dtype, Types types) const {
  if (types.Has(chip, dtype)) return;
  Fail(ACLNN_ERR_PARAM_INVALID, Name(dtype), " is not supported here on ", TheState().soc,
       IsComplex(dtype) ? " (the simulator only moves complex numbers)" : "");
}

void Plan::Reserve(aclDataType dtype, int64_t count) {
  workspace += (count * Width(dtype) + 511) / 512 * 512;
}

void Plan::ReserveCasts(aclDataType dtype, aclDataType result) {
  for (const auto& input : inputs) {
    if (input->dtype != dtype) Reserve(dtype, input->count());
  }
  if (output->dtype != result) Reserve(result, output->count());
}

void RequireShape(const Tensor& tensor, const Shape& expected, int code) {
  if (tensor.dims == expected) return;
  Fail(code, "expected the shape ", expected.ToString(), ", not ", tensor.dims.ToString());
}

void RequireSameType(aclDataType a, aclDataType b) {
  if (a != b) Fail(ACLNN_ERR_PARAM_INVALID, Name(a), " and ", Name(b), " must be the same type");
}

void RequireCastable(aclDataType result, const Tensor& output) {
  if (output.dtype == ACL_BOOL ? result == ACL_BOOL
                               : IsFloating(output.dtype) || !IsFloating(result)) {
    return;
  }
  Fail(ACLNN_ERR_PARAM_INVALID, "a ", Name(result), " result cannot be cast to ",
       Name(output.dtype));
}

aclDataType Promote(aclDataType a, aclDataType b) {
  auto is_apart = [](aclDataType dtype) { return !kCommon.Has(Chip::k950, dtype); };
  if (a == b) return a;
  if (is_apart(a) || is_apart(b)) {
    Fail(ACLNN_ERR_PARAM_INVALID, Name(a), " and ", Name(b), " have no common type");
  }
  auto rank = [](aclDataType dtype) {
    return dtype == ACL_BOOL ? 0 : Width(dtype) + 8 * IsFloating(dtype);
  };
  if (rank(a) == rank(b)) return IsFloating(a) ? ACL_FLOAT : ACL_INT16;
  return rank(a) > rank(b) ? a : b;
}

Shape Broadcast(const Shape& a, const Shape& b) {
  if (a.size() < b.size()) return Broadcast(b, a);
  Shape shape = a;
  for (int axis = 0; axis < b.size(); ++axis) {
    int64_t& dim = shape[a.size() - b.size() + axis];
    if (dim == 1) dim = b[axis];
    if (b[axis] == 1 || b[axis] == dim) continue;
    Fail(ACLNN_ERR_PARAM_INVALID, a.ToString(), " and ", b.ToString(), " do not broadcast");
  }
  return shape;
}

int Axis(int64_t axis, const Tensor& tensor) {
  const int rank = std::max(tensor.rank(), 1);
  Require(-rank <= axis && axis < rank, "an axis is out of range");
  return (axis + rank) % rank;
}

uint32_t Axes(const std::vector<int64_t>& axes, const Tensor& tensor, bool may_repeat) {
  uint32_t mask = 0;
  for (int64_t axis : axes) {
    const uint32_t bit = 1u << Axis(axis, tensor);
    Require(may_repeat || !(mask & bit), "an axis is repeated");
    mask |= bit;
  }
  return mask;
}

}  // namespace jax_cann::simulator
