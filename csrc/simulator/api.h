// The C++ functions behind the exported C names. They run inside a Call, and throw a Failure where
// the C function returns a status.
#pragma once

#include "acl/functions.h"
#include "simulator/extra_functions.h"
#include "simulator/state.h"

#define SIMULATOR_RUNTIME_FUNCTIONS(X) \
  ACL_RUNTIME_FUNCTIONS(X) ACL_OPTIONAL_FUNCTIONS(X) SIMULATOR_EXTRA_FUNCTIONS(X)

namespace jax_cann::simulator {

#define X(result, name, ...) \
  std::conditional_t<std::is_pointer_v<result>, result, void> name(__VA_ARGS__);
SIMULATOR_RUNTIME_FUNCTIONS(X)
ACL_BASE_FUNCTIONS(X)
#undef X

// One parameter of an operator's phase 1.
struct Argument {
  enum Kind { kInteger, kTensor, kList, kScalar, kArray };
  Argument(int64_t integer = 0) : kind(kInteger), integer(integer) {}
  Argument(const aclTensor* handle) : kind(kTensor), handle(handle) {}
  Argument(const aclTensorList* handle) : kind(kList), handle(handle) {}
  Argument(const aclScalar* handle) : kind(kScalar), handle(handle) {}
  Argument(const aclIntArray* handle) : kind(kArray), handle(handle) {}

  Kind kind;
  const void* handle = nullptr;
  int64_t integer = 0;
};

struct Operator {
  explicit Operator(const char* name);  // "Erfc"

  Function &phase1, &phase2;
  void (*planner)(Plan&) = nullptr;
};

void Phase1(const Operator& op, std::initializer_list<Argument> arguments, uint64_t* workspace_size,
            aclOpExecutor** executor);
void Phase2(const Operator& op, void* workspace, uint64_t workspace_size, aclOpExecutor* executor,
            aclrtStream stream);

}  // namespace jax_cann::simulator
