// How a simulated call fails. Exceptions become status codes at the C boundary, in call.h.
#pragma once

#include <string>
#include <string_view>
#include <type_traits>

#include "acl/types.h"

namespace jax_cann::simulator {

struct Failure {
  int code;
  std::string message;  // If it is empty, aclGetRecentErrMsg has nothing to say.
  bool misuse = false;  // The caller broke a rule, as opposed to asking for what a chip lacks.
};

template <typename... Parts>
[[gnu::cold, gnu::noinline]] std::string Text(const Parts&... parts) {
  std::string text;
  [[maybe_unused]] auto append = [&](const auto& part) {
    if constexpr (std::is_convertible_v<decltype(part), std::string_view>) {
      text += part;
    } else {
      text += std::to_string(part);
    }
  };
  (append(parts), ...);
  return text;
}

template <typename... Parts>
[[noreturn]] void Fail(int code, const Parts&... parts) {
  throw Failure{code, Text(parts...)};
}

template <typename... Parts>
[[noreturn]] void Misuse(int code, const Parts&... parts) {
  throw Failure{code, Text(parts...), true};
}

}  // namespace jax_cann::simulator
