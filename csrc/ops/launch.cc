#include "ops/launch.h"

#include <tuple>
#include <type_traits>
#include <utility>

namespace jax_cann {
namespace {

struct Destroy {
  void operator()(aclTensor* tensor) const { Cann().aclDestroyTensor(tensor); }
  void operator()(aclTensorList* list) const { Cann().aclDestroyTensorList(list); }
  void operator()(aclScalar* scalar) const { Cann().aclDestroyScalar(scalar); }
  void operator()(aclIntArray* array) const { Cann().aclDestroyIntArray(array); }
  void operator()(aclOpExecutor* executor) const { Cann().aclDestroyAclOpExecutor(executor); }
};

template <typename T>
using Owned = std::unique_ptr<T, Destroy>;

template <typename T>
Owned<T> Own(T* created, const char* call) {
  if (!created) ThrowStatus(0, call);
  return Owned<T>(created);
}

Owned<aclTensor> Create(const Tensor& tensor) {
  const Layout& view = *tensor.layout;
  return Own(Cann().aclCreateTensor(view.dims.data(), view.dims.size(), view.dtype,
                                    view.strides.data(), view.offset, ACL_FORMAT_ND,
                                    view.storage.data(), view.storage.size(), tensor.data),
             "aclCreateTensor");
}

Owned<aclTensorList> Create(const std::vector<Tensor>& tensors) {
  std::vector<Owned<aclTensor>> owned;
  std::vector<const aclTensor*> pointers;
  for (const Tensor& tensor : tensors) pointers.push_back(owned.emplace_back(Create(tensor)).get());
  auto list =
      Own(Cann().aclCreateTensorList(pointers.data(), pointers.size()), "aclCreateTensorList");
  for (Owned<aclTensor>& tensor : owned) tensor.release();  // The list owns them now.
  return list;
}

Owned<aclScalar> Create(Scalar scalar) {
  return Own(Cann().aclCreateScalar(scalar.bytes.data(), scalar.dtype), "aclCreateScalar");
}

Owned<aclIntArray> Create(const Dims& values) {
  return Own(Cann().aclCreateIntArray(values.data(), values.size()), "aclCreateIntArray");
}

template <typename T>
struct Plain {
  T value;
  T get() const { return value; }
};

// Makes the value that the prototype's `Parameter` asks for. It lives until phase 2 has returned.
template <typename Parameter>
auto Convert(const Argument& argument) {
  using T = std::remove_const_t<std::remove_pointer_t<Parameter>>;
  if constexpr (std::is_same_v<T, aclTensor>) {
    return Create(std::get<Tensor>(argument));
  } else if constexpr (std::is_same_v<T, aclTensorList>) {
    return Create(std::get<std::vector<Tensor>>(argument));
  } else if constexpr (std::is_same_v<T, aclScalar>) {
    return Create(std::get<Scalar>(argument));
  } else if constexpr (std::is_same_v<T, aclIntArray>) {
    return Create(std::get<Dims>(argument));
  } else {
    static_assert(std::is_integral_v<Parameter> || std::is_enum_v<Parameter>);
    return Plain<Parameter>{static_cast<Parameter>(std::get<int64_t>(argument))};
  }
}

void Finish(const Op& op, Queue& queue, aclnnStatus phase1, uint64_t workspace_size,
            aclOpExecutor* created, Mode mode) {
  if (phase1 != ACL_SUCCESS) {
    ThrowStatus(phase1, op.name() + std::string("GetWorkspaceSize (phase 1)"));
  }
  Owned<aclOpExecutor> executor(created);
  if (mode == Mode::kProbe) return;
  Queue::Block workspace = queue.Allocate(workspace_size);
  using Phase2 = aclnnStatus (*)(void*, uint64_t, aclOpExecutor*, aclrtStream);
  // Phase 2 consumes the executor even when it fails.
  aclnnStatus phase2 = reinterpret_cast<Phase2>(op.symbols().phase2)(
      workspace.get(), workspace_size, executor.release(), queue.stream());
  if (phase2 != ACL_SUCCESS) ThrowStatus(phase2, op.name() + std::string(" (phase 2)"));
}

template <typename... Parameters, size_t... I>
void Invoke(const Op& op, Queue& queue, const Argument* arguments, Mode mode,
            std::index_sequence<I...>) {
  using Phase1 = aclnnStatus (*)(Parameters..., uint64_t*, aclOpExecutor**);
  auto phase1 = reinterpret_cast<Phase1>(op.symbols().phase1);
  std::tuple values{Convert<Parameters>(arguments[I])...};
  uint64_t workspace_size = 0;
  aclOpExecutor* executor = nullptr;
  aclnnStatus status = phase1(std::get<I>(values).get()..., &workspace_size, &executor);
  Finish(op, queue, status, workspace_size, executor, mode);
}

template <typename... Parameters>
constexpr Op Declare(const char* name) {
  return Op(name, sizeof...(Parameters),
            [](const Op& op, Queue& queue, const Argument* arguments, Mode mode) {
              Invoke<Parameters...>(op, queue, arguments, mode,
                                    std::index_sequence_for<Parameters...>());
            });
}

}  // namespace

#define X(Name, ...) const Op aclnn::Name = Declare<__VA_ARGS__>("aclnn" #Name);
ACLNN_OPS(X)
#undef X

const Op& Op::Named(std::string_view name) {
#define X(Name, ...) &aclnn::Name,
  for (const Op* op : {ACLNN_OPS(X)}) {
    if (op->name() == name) return *op;
  }
#undef X
  throw Error(std::string(name) + " is not declared in csrc/acl/operators.h");
}

const OperatorSymbols& Op::symbols() const {
  const OperatorSymbols* known = symbols_.load(std::memory_order_acquire);
  if (known) return *known;
  auto found = std::make_unique<OperatorSymbols>(FindOperatorSymbols(name_));
  return symbols_.compare_exchange_strong(known, found.get()) ? *found.release() : *known;
}

void Op::Launch(Queue& queue, const Argument* arguments, size_t count, Mode mode) const {
  if (count != arity_) {
    throw Error(name_ + (" takes " + std::to_string(arity_)) + " arguments, not " +
                std::to_string(count));
  }
  invoker_(*this, queue, arguments, mode);
}

}  // namespace jax_cann
