// Opens CANN's libraries at first use, and turns CANN's status codes into exceptions.
#pragma once

#include <stdexcept>
#include <string>
#include <vector>

#include "acl/functions.h"
#include "acl/types.h"

namespace jax_cann {

// Every failure of ours. `code` is CANN's status, or 0 where no CANN call failed.
struct Error : std::runtime_error {
  explicit Error(const std::string& message, int code = 0) : runtime_error(message), code(code) {}
  int code;
};

// The files of one installation, as found by jax_cann/_aclnn/search.py.
struct Installation {
  std::string problem;  // Why CANN cannot be used. If it is set, the paths are not.
  std::string runtime;
  std::string base;
  std::vector<std::string> operators;  // In search order.
};

// Makes no CANN call. It has no effect once an installation has been opened.
void SetInstallation(Installation installation);

struct Api {
#define X(result, name, ...) result (*name)(__VA_ARGS__);
  ACL_RUNTIME_FUNCTIONS(X)
  ACL_OPTIONAL_FUNCTIONS(X)  // These may be null.
  ACL_BASE_FUNCTIONS(X)
#undef X
};

// Opens the libraries if need be. A failure throws, and the next call tries again.
const Api& Cann();

struct OperatorSymbols {
  void* phase1;
  void* phase2;
};

// Both phases of `name` ("aclnnErfc"), from the first library that has them.
OperatorSymbols FindOperatorSymbols(const std::string& name);

// Throws an error that names the call, the code and this thread's message from CANN.
// A code of 0 is for a call that returns none, only a null pointer.
[[noreturn]] void ThrowStatus(int code, const std::string& call);

inline void Check(int code, const char* call) {
  if (code != ACL_SUCCESS) ThrowStatus(code, call);
}

#define ACL_CALL(name, ...) ::jax_cann::Check(::jax_cann::Cann().name(__VA_ARGS__), #name)

}  // namespace jax_cann
