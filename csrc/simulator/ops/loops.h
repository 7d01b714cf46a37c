// The loops that kernels are made of, and the planners of elementwise operators.
#pragma once

#include "simulator/plan.h"

namespace jax_cann::simulator {

// Whether `f` computes in T. A function of doubles is not compiled for integers, nor the reverse.
template <typename T, typename F>
constexpr bool ComputesIn() {
  using Result = typename std::conditional_t<std::is_invocable_v<F, T>, std::invoke_result<F, T>,
                                             std::invoke_result<F, T, T>>::type;
  return std::is_same_v<Result, T> || std::is_same_v<Result, bool>;
}

// out = f(a) or f(a, b), with broadcasting. The inputs are cast to `compute`, and the values of
// `f` are rounded to `result`.
template <typename F>
void Map(const View& a, const View& b, const View& out, aclDataType compute, aclDataType result,
         F f) {
  InDomain(compute, [&](auto zero) {
    using T = decltype(zero);
    if constexpr (ComputesIn<T, F>()) {
      Reader<T> x(a.BroadcastTo(out.dims), compute);
      Writer<T> z(out, result);
      if constexpr (std::is_invocable_v<F, T>) {
        for (int64_t left = out.count(); left > 0; --left) z.Put(f(x.Next()));
      } else {
        Reader<T> y(b.BroadcastTo(out.dims), compute);
        for (int64_t left = out.count(); left > 0; --left) z.Put(f(x.Next(), y.Next()));
      }
    }
  });
}

// Reduces the `axes` of `in`. For each element of `out`, `row(reader, length)` reads `length`
// values of the type `compute` and gives their reduction.
template <typename F>
void Reduce(const View& in, uint32_t axes, const View& out, aclDataType compute, aclDataType result,
            F row) {
  InDomain(compute, [&](auto zero) {
    Reader<decltype(zero)> x(in.MovedLast(axes), compute);
    Writer<decltype(zero)> y(out, result);
    const int64_t rows = out.count(), length = in.count() / rows;
    for (int64_t i = 0; i < rows; ++i) y.Put(row(x, length));
  });
}

// A row for Reduce.
template <typename F>
auto Fold(int start, F f) {
  return [=](auto& reader, int64_t length) {
    decltype(reader.Next()) total = length > 0 ? reader.Next() : start;
    for (int64_t i = 1; i < length; ++i) total = f(total, reader.Next());
    return total;
  };
}

// A NaN wins.
inline constexpr auto kMaximum = [](auto x, auto y) { return x > y || x != x ? x : y; };
inline constexpr auto kMinimum = [](auto x, auto y) { return x < y || x != x ? x : y; };

// How an elementwise operator gets from its inputs' common type to its output.
enum Rule {
  kSame,       // The output has that very type.
  kPromoted,   // The result has that type, and the output any type that it can be cast to.
  kFloating,   // The same, but integers are first cast to float32.
  kPredicate,  // The result is a bool, and the output has any type.
  kLogical,    // The same, and the inputs are first cast to bool.
};

struct Signature {
  aclDataType compute, result;
};

// Checks the first `arity` arguments and the output, which is at `output`.
Signature CheckElementwise(Plan& plan, int arity, int output, Types types, Rule rule);

// Runs `kernel`, a function of one 16-bit input, through a table of all its values if that is less
// work.
void Tabulated(const View& in, const View& out, const std::function<void(View, View)>& kernel);

template <typename F>
void LaunchElementwise(Plan& plan, Signature types, F f) {
  plan.ReserveCasts(types.compute, types.result);
  plan.kernel = [types, f](const Views& in, const View& out) {
    if constexpr (std::is_invocable_v<F, double>) {
      Tabulated(in[0], out, [&](View x, View y) { Map(x, x, y, types.compute, types.result, f); });
    } else {
      Map(in[0], in[1], out, types.compute, types.result, f);
    }
  };
}

// An operator whose parameters are the inputs of `f` and then the output.
template <typename F>
void Elementwise(Plan& plan, Types types, Rule rule, F f) {
  constexpr int kArity = std::is_invocable_v<F, double> ? 1 : 2;
  LaunchElementwise(plan, CheckElementwise(plan, kArity, kArity, types, rule), f);
}

}  // namespace jax_cann::simulator
