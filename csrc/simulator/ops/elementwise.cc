// Arithmetic, mathematical functions, comparisons and logic.
#include <cmath>

#include "simulator/ops/loops.h"

namespace jax_cann::simulator {
namespace {

template <typename T>
constexpr bool kIsReal = std::is_same_v<T, double>;

// Each of these gives its argument's type back, so that integers stay exact.
constexpr auto kAbs = [](auto x) { return x <= 0 ? 0 - x : x; };
constexpr auto kSign = [](auto x) -> decltype(x) { return (x > 0) - (x < 0); };  // 0 for NaN.

template <double (*round)(double)>
constexpr auto kRounded = [](auto x) -> decltype(x) {
  if constexpr (kIsReal<decltype(x)>) x = round(x);
  return x;
};

// An integer divided by zero gives -1, as quotient and as remainder.
int64_t Quotient(int64_t x, int64_t y) { return y == 0 ? -1 : y == -1 ? -x : x / y; }
int64_t Remainder(int64_t x, int64_t y) { return y == 0 ? -1 : x - Quotient(x, y) * y; }
double Remainder(double x, double y) { return std::fmod(x, y); }

double Power(double x, double y) { return std::pow(x, y); }
int64_t Power(int64_t x, int64_t y) {
  if (y < 0 && x != 1 && x != -1) return 0;
  int64_t power = 1;
  for (uint64_t bits = y; bits; bits >>= 1, x *= x) power *= bits & 1 ? x : 1;
  return power;
}

template <double (*f)(double)>
void Math(Plan& plan, Types types) {
  Elementwise(plan, types, kFloating, [](double x) { return f(x); });
}

// x + sign * alpha * y
void AddScaled(Plan& plan, int sign) {
  const Signature types = CheckElementwise(plan, 2, 3, kCommon, kPromoted);
  const Scalar& alpha = plan.ScalarAt(2, kReal);
  Require(IsFloating(types.compute) || !IsFloating(alpha.dtype), "alpha must be an integer");
  InDomain(types.compute, [&](auto zero) {
    using T = decltype(zero);
    LaunchElementwise(plan, types, [a = sign * ValueOf<T>(alpha)](T x, T y) { return x + a * y; });
  });
}

enum { kTrue, kTruncating, kFlooring };

// Unless it floors, a chip before the 950 divides every integer in float32, save int32 on A2 and
// A3. aclnnDivMod does that to float64 too.
void Divide(Plan& plan, int output, int64_t mode, bool narrows_float64) {
  Require(kTrue <= mode && mode <= kFlooring, "the mode must be 0, 1 or 2");
  const aclDataType common = CheckElementwise(plan, 2, output, kCommon, kPromoted).compute;
  const bool on_950 = plan.chip == Chip::k950;
  const bool exact_int32 = plan.chip == Chip::kA2A3 && plan.inputs[0]->dtype == ACL_INT32 &&
                           plan.inputs[1]->dtype == ACL_INT32;
  bool keeps = mode == kFlooring || (mode == kTruncating && (on_950 || exact_int32));
  if (IsFloating(common)) keeps |= common != ACL_DOUBLE || on_950 || !narrows_float64;
  const aclDataType dtype = keeps && common != ACL_BOOL ? common : ACL_FLOAT;
  if (on_950 && mode == kTrue) RequireCastable(dtype, *plan.output);
  if (IsFloating(dtype)) {
    // The quotient is rounded to its type first.
    return LaunchElementwise(plan, {dtype, dtype}, [=](double x, double y) {
      if (mode == kTrue) return x / y;
      const double quotient = Round(dtype, x / y);
      return mode == kFlooring ? std::floor(quotient) : std::trunc(quotient);
    });
  }
  LaunchElementwise(plan, {dtype, dtype}, [=](int64_t x, int64_t y) {
    return Quotient(x, y) - (mode == kFlooring && y && Remainder(x, y) && (x < 0) != (y < 0));
  });
}

template <typename Order>
void Compare(Plan& plan, Types types) {
  const Signature signature = CheckElementwise(plan, 2, 2, types, kPredicate);
  const bool is_unsigned = signature.compute == ACL_UINT64;
  LaunchElementwise(plan, signature, [=](auto x, auto y) {
    if constexpr (!kIsReal<decltype(x)>) {
      if (is_unsigned) return Order()(static_cast<uint64_t>(x), static_cast<uint64_t>(y));
    }
    return Order()(x, y);
  });
}

template <typename F>
void Logical(Plan& plan) {
  Elementwise(plan, kCommon, kLogical, F());
}

template <typename F>
void Bitwise(Plan& plan, Types more) {
  Elementwise(plan, kIntegers + ACL_BOOL + more, kPromoted, F());
}

// CANN does not say what a shift by the width or more gives.
void Shift(Plan& plan, bool left) {
  if (plan.chip == Chip::kOld) Fail(ACLNN_ERR_INNER_NULLPTR, "this chip has no shift kernel");
  const Signature types = CheckElementwise(plan, 2, 2, kIntegers + kWideUnsigned, kPromoted);
  LaunchElementwise(plan, types, [=](int64_t x, int64_t amount) -> int64_t {
    if (amount < 0 || amount >= 8 * static_cast<int64_t>(Width(types.compute))) {
      Misuse(ACL_ERROR_RT_VECTOR_CORE_EXCEPTION, "a shift by ", amount, " is undefined");
    }
    const auto bits = static_cast<uint64_t>(x);
    if (left) return bits << amount;
    return types.compute == ACL_UINT64 ? static_cast<int64_t>(bits >> amount) : x >> amount;
  });
}

double Rsqrt(double x) { return 1 / std::sqrt(x); }

}  // namespace

Table ElementwiseOperators() {
  static constexpr Types kFewIntegers = kFloats + ACL_BOOL + ACL_INT64;
  static constexpr Types kWideOnOld = (kWideUnsigned - ACL_UINT16).OnlyOn(Chip::kOld);
  return {
      {"Abs", [](Plan& p) { Elementwise(p, kCommon, kSame, kAbs); }},
      {"Neg",
       [](Plan& p) { Elementwise(p, kFloats + kIndices + ACL_INT8, kPromoted, std::negate<>()); }},
      {"Sign", [](Plan& p) { Elementwise(p, kFloats + kIndices + ACL_BOOL, kSame, kSign); }},
      {"Exp", [](Plan& p) { Math<std::exp>(p, kFewIntegers); }},
      {"Expm1", [](Plan& p) { Math<std::expm1>(p, kFewIntegers - ACL_DOUBLE); }},
      {"Log", [](Plan& p) { Math<std::log>(p, kCommon); }},
      {"Log1p", [](Plan& p) { Math<std::log1p>(p, kCommon); }},
      {"Sqrt", [](Plan& p) { Math<std::sqrt>(p, kCommon); }},
      {"Rsqrt", [](Plan& p) { Math<Rsqrt>(p, kCommon); }},
      {"Tanh", [](Plan& p) { Math<std::tanh>(p, kCommon - ACL_DOUBLE); }},
      {"Sin", [](Plan& p) { Math<std::sin>(p, kCommon); }},
      {"Cos", [](Plan& p) { Math<std::cos>(p, kCommon); }},
      {"Erf", [](Plan& p) { Math<std::erf>(p, kFewIntegers); }},
      {"Floor", [](Plan& p) { Elementwise(p, kReal - ACL_BOOL, kSame, kRounded<std::floor>); }},
      {"Ceil", [](Plan& p) { Elementwise(p, kFloats, kSame, kRounded<std::ceil>); }},
      {"Round",
       [](Plan& p) { Elementwise(p, kFloats + kIndices, kSame, kRounded<std::nearbyint>); }},
      {"IsFinite",
       [](Plan& p) {
         Elementwise(p, kCommon, kPredicate, [](double x) { return std::isfinite(x); });
         p.RequireType(p.output->dtype, ACL_BOOL);
       }},
      {"LogicalNot", Logical<std::logical_not<int64_t>>},
      {"BitwiseNot",
       [](Plan& p) {
         const Signature types =
             CheckElementwise(p, 1, 1, kIntegers + ACL_BOOL + On950(kWideUnsigned), kSame);
         const int64_t ones = types.compute == ACL_BOOL ? 1 : -1;
         LaunchElementwise(p, types, [=](int64_t x) { return x ^ ones; });
       }},
      {"Add", [](Plan& p) { AddScaled(p, 1); }},
      {"Sub", [](Plan& p) { AddScaled(p, -1); }},
      {"Mul", [](Plan& p) { Elementwise(p, kCommon, kPromoted, std::multiplies<>()); }},
      {"Div", [](Plan& p) { Divide(p, 2, kTrue, false); }},
      {"DivMod", [](Plan& p) { Divide(p, 3, p.Integer(2), true); }},
      {"FmodTensor",
       [](Plan& p) {
         Elementwise(p, kFloats + kIntegers - ACL_INT16, kPromoted,
                     [](auto x, auto y) { return Remainder(x, y); });
       }},
      {"PowTensorTensor",
       [](Plan& p) {
         Elementwise(p, kCommon, kPromoted, [](auto x, auto y) { return Power(x, y); });
         Require(Promote(p.inputs[0]->dtype, p.inputs[1]->dtype) != ACL_BOOL, "both are bool");
       }},
      {"Atan2",
       [](Plan& p) {
         Elementwise(p, kCommon, kFloating, [](double y, double x) { return std::atan2(y, x); });
       }},
      {"Maximum", [](Plan& p) { Elementwise(p, kCommon, kPromoted, kMaximum); }},
      {"Minimum", [](Plan& p) { Elementwise(p, kCommon, kPromoted, kMinimum); }},
      {"EqTensor",
       [](Plan& p) { Compare<std::equal_to<>>(p, kCommon + On950(ACL_UINT64) + kWideOnOld); }},
      {"NeTensor", [](Plan& p) { Compare<std::not_equal_to<>>(p, kCommon + On950(ACL_UINT64)); }},
      {"LtTensor", [](Plan& p) { Compare<std::less<>>(p, kReal); }},
      {"LeTensor",
       [](Plan& p) { Compare<std::less_equal<>>(p, kCommon + ACL_UINT16 + On950(ACL_UINT64)); }},
      {"GtTensor", [](Plan& p) { Compare<std::greater<>>(p, kReal); }},
      {"GeTensor", [](Plan& p) { Compare<std::greater_equal<>>(p, kReal); }},
      {"LogicalAnd", Logical<std::logical_and<int64_t>>},
      {"LogicalOr", Logical<std::logical_or<int64_t>>},
      {"LogicalXor", Logical<std::not_equal_to<int64_t>>},
      {"LeftShift", [](Plan& p) { Shift(p, true); }},
      {"RightShift", [](Plan& p) { Shift(p, false); }},
      {"BitwiseAndTensor", [](Plan& p) { Bitwise<std::bit_and<int64_t>>(p, ACL_UINT16); }},
      {"BitwiseOrTensor", [](Plan& p) { Bitwise<std::bit_or<int64_t>>(p, kWideUnsigned); }},
      {"BitwiseXorTensor",
       [](Plan& p) { Bitwise<std::bit_xor<int64_t>>(p, On950(kWideUnsigned)); }},
  };
}

}  // namespace jax_cann::simulator
