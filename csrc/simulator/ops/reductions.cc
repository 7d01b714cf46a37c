// Reductions and the cumulative sum. Floats are accumulated wide, and rounded once.
#include "simulator/ops/loops.h"

namespace jax_cann::simulator {
namespace {

// An empty list means every axis.
uint32_t ListedAxes(const Plan& plan, const Tensor& x, bool may_repeat = false) {
  const uint32_t axes = Axes(plan.Array(1), x, may_repeat);
  return axes ? axes : ~0u;
}

bool HasEmptyAxis(const Tensor& x, uint32_t axes) {
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (axes >> axis & 1 && x.dims[axis] == 0) return true;
  }
  return false;
}

// Some operators take any output of one element where they expect one element.
enum ShapeCheck { kExact, kLoose };

// Argument 2 says whether to keep the reduced axes.
template <typename F>
void LaunchReduction(Plan& plan, uint32_t axes, ShapeCheck check, Signature types, F row) {
  const Tensor &x = *plan.inputs[0], &out = *plan.output;
  Shape shape;
  for (int axis = 0; axis < x.rank(); ++axis) {
    const bool reduced = axes >> axis & 1;
    if (!reduced || plan.Integer(2)) shape.push_back(reduced ? 1 : x.dims[axis]);
  }
  if (check == kExact || shape.Product() != 1 || out.count() != 1) RequireShape(out, shape);
  plan.ReserveCasts(types.compute, types.result);
  plan.kernel = [=](const Views& in, const View& y) {
    Reduce(in[0], axes, y, types.compute, types.result, row);
  };
}

// The input is first cast to the type that is asked for, which must be the output's.
Signature RequestedType(Plan& plan, int position, Types types) {
  const aclDataType dtype = plan.Output(position + 1, types).dtype;
  RequireSameType(dtype, static_cast<aclDataType>(plan.Integer(position)));
  return {dtype, dtype};
}

template <typename F>
void Extreme(Plan& plan, F pick) {
  const Tensor& x = plan.Input(0, kCommon);
  RequireSameType(x.dtype, plan.Output(3, kCommon).dtype);
  Require(!HasEmptyAxis(x, Axes(plan.Array(1), x)), "a reduced axis is empty");
  LaunchReduction(plan, ListedAxes(plan, x), kExact, {x.dtype, x.dtype}, Fold(0, pick));
  if (x.count() == 0) plan.kernel = nullptr;
}

template <typename F>
void Truth(Plan& plan, bool is_all, F combine) {
  const Tensor& x = plan.Input(0, kCommon);
  plan.Output(3, Types(ACL_BOOL) + ACL_UINT8);
  LaunchReduction(plan, ListedAxes(plan, x, !is_all), is_all ? kExact : kLoose,
                  {ACL_BOOL, ACL_BOOL}, Fold(is_all, combine));
}

void Cumsum(Plan& plan) {
  const Tensor& x = plan.Input(0, kReal);
  const aclDataType dtype = RequestedType(plan, 2, kFloats + kIntegers).compute;
  RequireShape(*plan.output, x.dims);
  const int axis = Axis(plan.Integer(1), x);
  const int64_t length = x.rank() ? x.dims[axis] : 1;
  plan.ReserveCasts(dtype, dtype);
  plan.in_place = true;
  plan.kernel = [=](const Views& in, const View& out) {
    InDomain(dtype, [&](auto sum) {
      Reader<decltype(sum)> values(in[0].MovedLast(1u << axis), dtype);
      Writer<decltype(sum)> sums(out.MovedLast(1u << axis), dtype);
      for (int64_t rows = out.count() / length; rows > 0; --rows, sum = 0) {
        for (int64_t i = 0; i < length; ++i) sums.Put(sum += values.Next());
      }
    });
  };
}

}  // namespace

Table ReductionOperators() {
  return {
      {"ReduceSum",
       [](Plan& p) {
         const uint32_t axes = ListedAxes(p, p.Input(0, kCommon));
         LaunchReduction(p, axes, kLoose, RequestedType(p, 3, kCommon), Fold(0, std::plus<>()));
       }},
      {"ProdDim",
       [](Plan& p) {
         const uint32_t axes = 1u << Axis(p.Integer(1), p.Input(0, kCommon));
         LaunchReduction(p, axes, kLoose, RequestedType(p, 3, kCommon),
                         Fold(1, std::multiplies<>()));
       }},
      {"Amax", [](Plan& p) { Extreme(p, kMaximum); }},
      {"Amin", [](Plan& p) { Extreme(p, kMinimum); }},
      {"All", [](Plan& p) { Truth(p, true, std::logical_and<>()); }},
      {"Any", [](Plan& p) { Truth(p, false, std::logical_or<>()); }},
      {"Cumsum", Cumsum},
  };
}

}  // namespace jax_cann::simulator
