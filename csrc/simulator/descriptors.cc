// libnnopbase: tensors, lists, scalars and arrays. Creating one checks next to nothing.
#include <cstring>

#include "simulator/api.h"

namespace jax_cann::simulator {
namespace {

// The caller sees only the null that a creator returns.
void RequireValues(const void* values, uint64_t count) {
  if (!values && count > 0) Misuse(ACLNN_ERR_PARAM_NULLPTR, "the values are null");
}

template <typename T>
void Destroy(Handles<T>& handles, const void* handle) {
  if (handle) handles.Take(handle);
}

}  // namespace

aclTensor* aclCreateTensor(const int64_t* dims, uint64_t rank, aclDataType dtype,
                           const int64_t* strides, int64_t offset, aclFormat,
                           const int64_t* storage, uint64_t storage_rank, void* data) {
  RequireValues(dims, rank);
  RequireValues(storage, storage_rank);
  if (std::max(rank, storage_rank) > Shape::kCapacity) {
    Fail(ACLNN_ERR_PARAM_INVALID, "the simulator holds at most ", Shape::kCapacity, " axes");
  }
  if (std::any_of(dims, dims + rank, [](int64_t dim) { return dim < 0; })) {
    Misuse(ACLNN_ERR_PARAM_INVALID, "a dimension is negative");
  }
  const Shape shape(dims, dims + rank);
  const Layout layout =
      strides ? Layout{dtype, shape, {strides, strides + rank}} : Layout::Dense(dtype, shape);
  return TheState().tensors.Add<aclTensor>(
      std::make_shared<Tensor>(Tensor{layout, reinterpret_cast<uintptr_t>(data), offset,
                                      Shape(storage, storage + storage_rank).Product()}));
}

aclTensorList* aclCreateTensorList(const aclTensor* const* tensors, uint64_t count) {
  RequireValues(tensors, count);
  return TheState().lists.Add<aclTensorList>(
      std::make_shared<TensorList>(tensors, tensors + count));
}

aclScalar* aclCreateScalar(void* value, aclDataType dtype) {
  RequireValues(value, 1);
  auto scalar = std::make_shared<Scalar>(Scalar{dtype, {}});
  std::memcpy(scalar->bytes, value, Width(dtype));
  return TheState().scalars.Add<aclScalar>(std::move(scalar));
}

aclIntArray* aclCreateIntArray(const int64_t* values, uint64_t count) {
  RequireValues(values, count);
  return TheState().arrays.Add<aclIntArray>(
      std::make_shared<std::vector<int64_t>>(values, values + count));
}

void aclDestroyTensor(const aclTensor* tensor) { Destroy(TheState().tensors, tensor); }
void aclDestroyScalar(const aclScalar* scalar) { Destroy(TheState().scalars, scalar); }
void aclDestroyIntArray(const aclIntArray* array) { Destroy(TheState().arrays, array); }

void aclDestroyTensorList(const aclTensorList* list) {
  if (!list) return;
  const auto tensors = TheState().lists.Take(list);
  for (const aclTensor* tensor : *tensors) aclDestroyTensor(tensor);
}

}  // namespace jax_cann::simulator
