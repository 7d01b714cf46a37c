// CANN's two-phase call, written once for every operator in acl/operators.h.
#pragma once

#include <atomic>
#include <string_view>

#include "acl/operators.h"
#include "acl/queue.h"
#include "acl/tensor.h"

namespace jax_cann {

// A probe stops after phase 1, which is where CANN finds out whether it has a kernel.
enum class Mode { kRun, kProbe };

class Op {
 public:
  using Invoker = void (*)(const Op&, Queue&, const Argument*, Mode);
  constexpr Op(const char* name, size_t arity, Invoker invoker)
      : name_(name), arity_(arity), invoker_(invoker) {}

  // `name` is as in CANN: "aclnnErfc".
  static const Op& Named(std::string_view name);

  const char* name() const { return name_; }
  const OperatorSymbols& symbols() const;

  // Queues the operator, with a workspace from the same queue. `arguments` follow its prototype.
  void Launch(Queue& queue, const Argument* arguments, size_t count, Mode mode = Mode::kRun) const;

 private:
  const char* name_;
  size_t arity_;
  Invoker invoker_;
  mutable std::atomic<const OperatorSymbols*> symbols_{nullptr};
};

namespace aclnn {
#define X(Name, ...) extern const Op Name;
ACLNN_OPS(X)
#undef X
}  // namespace aclnn

}  // namespace jax_cann
