// CANN's C names, made from the lists of prototypes. CMakeLists.txt deals them out to the
// libraries.
#include "acl/operators.h"
#include "simulator/api.h"
#include "simulator/call.h"

// The lists give bare types, so EACH(F, A, B) becomes F(A, p2), F(B, p1). EACH(F, void) is empty.
#define SECOND(a, second, ...) second
#define SECOND_OF(...) SECOND(__VA_ARGS__)
#define NOTHING(...)
#define IF_void() , NOTHING
#define EACH_1(F, type) SECOND_OF(IF_##type(), F, )(type, p1)
#define EACH_2(F, type, ...) F(type, p2), EACH_1(F, __VA_ARGS__)
#define EACH_3(F, type, ...) F(type, p3), EACH_2(F, __VA_ARGS__)
#define EACH_4(F, type, ...) F(type, p4), EACH_3(F, __VA_ARGS__)
#define EACH_5(F, type, ...) F(type, p5), EACH_4(F, __VA_ARGS__)
#define EACH_6(F, type, ...) F(type, p6), EACH_5(F, __VA_ARGS__)
#define EACH_7(F, type, ...) F(type, p7), EACH_6(F, __VA_ARGS__)
#define EACH_8(F, type, ...) F(type, p8), EACH_7(F, __VA_ARGS__)
#define EACH_9(F, type, ...) F(type, p9), EACH_8(F, __VA_ARGS__)
#define TENTH(a, b, c, d, e, f, g, h, i, tenth, ...) tenth
#define EACH(F, ...)                                                                           \
  TENTH(__VA_ARGS__, EACH_9, EACH_8, EACH_7, EACH_6, EACH_5, EACH_4, EACH_3, EACH_2, EACH_1, ) \
  (F, __VA_ARGS__)
#define PARAMETER(type, name) type name
#define ARGUMENT(type, name) name

namespace jax_cann::simulator {
namespace {

template <typename Body>
auto Forward(Function& function, bool destroys, Body run) {
  using Result = decltype(run());
  if constexpr (std::is_void_v<Result>) {
    return Call(function).Run(run, [&] {
      if (destroys) run();  // CANN has no way to fail these and keep the object.
    });
  } else {
    Result result = nullptr;
    Call(function).Run([&] { result = run(); }, [] {});
    return result;
  }
}

[[gnu::noinline]] int RunPhase1(const Operator& op, std::initializer_list<Argument> arguments,
                                uint64_t* size, aclOpExecutor** executor) {
  return Call(op.phase1).Run([&] { Phase1(op, arguments, size, executor); }, [] {});
}

[[gnu::noinline]] int RunPhase2(const Operator& op, void* workspace, uint64_t size,
                                aclOpExecutor* executor, aclrtStream stream) {
  return Call(op.phase2).Run([&] { Phase2(op, workspace, size, executor, stream); },
                             [&] { aclDestroyAclOpExecutor(executor); });
}

[[gnu::noinline]] Function& Named(const char* name) { return TheState().functions.at(name); }

}  // namespace

namespace exported {

#define FUNCTION(destroys, result, name, ...)                                     \
  extern "C" result name(EACH(PARAMETER, __VA_ARGS__)) {                          \
    static Function& function = Named(#name);                                     \
    return Forward(function, destroys,                                            \
                   [&] { return simulator::name(EACH(ARGUMENT, __VA_ARGS__)); }); \
  }
#define RUNTIME(...) FUNCTION(false, __VA_ARGS__)
#define BASE(...) FUNCTION(true, __VA_ARGS__)
SIMULATOR_RUNTIME_FUNCTIONS(RUNTIME)
ACL_BASE_FUNCTIONS(BASE)

#define OPERATOR(Name, ...)                                                                        \
  static const Operator& The##Name() {                                                             \
    static const Operator op(#Name);                                                               \
    return op;                                                                                     \
  }                                                                                                \
  extern "C" aclnnStatus aclnn##Name##GetWorkspaceSize(EACH(PARAMETER, __VA_ARGS__),               \
                                                       uint64_t* size, aclOpExecutor** executor) { \
    return RunPhase1(The##Name(), {EACH(ARGUMENT, __VA_ARGS__)}, size, executor);                  \
  }                                                                                                \
  extern "C" aclnnStatus aclnn##Name(void* workspace, uint64_t size, aclOpExecutor* executor,      \
                                     aclrtStream stream) {                                         \
    return RunPhase2(The##Name(), workspace, size, executor, stream);                              \
  }
ACLNN_OPS(OPERATOR)

}  // namespace exported
}  // namespace jax_cann::simulator
