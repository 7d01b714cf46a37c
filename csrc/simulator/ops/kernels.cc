// The kernels behind the package's own operators, with each of their traps.
#include <cmath>

#include "simulator/ops/loops.h"

namespace jax_cann::simulator {
namespace {

constexpr auto kErfc = [](double x) { return std::erfc(x); };

// In float32, exp overflows below -88.7, and the result is then 0 and not a subnormal.
auto Sigmoid(aclDataType dtype) {
  const aclDataType inner = dtype == ACL_DOUBLE ? ACL_DOUBLE : ACL_FLOAT;
  return [inner](double x) { return 1 / Round(inner, 1 + Round(inner, std::exp(-x))); };
}

void PlanSigmoid(Plan& plan, int output, Types types) {
  const aclDataType x = CheckElementwise(plan, 1, output, types, kPromoted).compute;
  plan.RequireType(plan.output->dtype, kFloats);
  const aclDataType compute = IsFloating(x) ? x : plan.output->dtype;
  LaunchElementwise(plan, {compute, compute}, Sigmoid(compute));
}

// bfloat16 rounds every constant and every step, and has a formula of its own. The other formula
// divides 0 by 0 at -1e-12, and inf by inf.
double FastGeluV2(aclDataType dtype, double x) {
  auto r = [=](double value) { return Round(dtype == ACL_BF16 ? ACL_BF16 : ACL_FLOAT, value); };
  const double clipped = r(std::min(r(std::fabs(x) * r(0.7071)), r(1.769)) - r(1.769));
  const double p = r(r(r(clipped * clipped) * r(-0.1444)) + 0.5);
  if (dtype == ACL_BF16) return r(std::fabs(x) * p) + r(0.5 * x);
  const double shifted = r(x + r(1e-12));
  const double y = r(x * r(shifted / std::fabs(shifted) * p + 0.5));
  if (dtype == ACL_FLOAT) return y;
  // float16 is stored with ties away from zero. Mirroring the nearest value in a tie gives the
  // other.
  const double nearest = Round(ACL_FLOAT16, y), mirror = 2 * y - nearest;
  return Round(ACL_FLOAT16, mirror) == mirror && std::fabs(mirror) > std::fabs(y) ? mirror : y;
}

void PlanMseLossOut(Plan& plan) {
  enum { kNone, kMean, kSum };
  const Tensor &x = plan.Input(0, kNpuFloats), &target = plan.Input(1, kNpuFloats);
  const int64_t reduction = plan.Integer(2);
  Require(kNone <= reduction && reduction <= kSum, "the reduction must be 0, 1 or 2");
  const Shape shape = Broadcast(x.dims, target.dims);
  const bool reduces = reduction != kNone && shape.size() > 0;
  RequireShape(plan.Output(3, kNpuFloats), Shape(shape.begin() + reduces, shape.end()));
  if (shape.Product() == 0) return;  // The loss of an empty batch is left unwritten.
  const aclDataType dtype = Promote(x.dtype, target.dtype);
  plan.ReserveCasts(dtype, dtype);
  plan.Reserve(dtype, shape.Product() * ((x.dims != shape) + (target.dims != shape) + reduces));
  plan.in_place = !reduces;
  plan.kernel = [=](const Views& in, const View& out) {
    auto square = [](double a, double b) { return std::pow(Round(ACL_FLOAT, a - b), 2); };
    if (!reduces) return Map(in[0], in[1], out, dtype, dtype, square);
    // The squares are stored in the inputs' type, where they can overflow.
    const Temporary squares(dtype, shape, out.saturates);
    Map(in[0], in[1], squares, dtype, dtype, square);
    Reduce(squares, 1, out, dtype, dtype, [&](auto& reader, int64_t length) {
      const double sum = Round(ACL_FLOAT, Fold(0, std::plus<>())(reader, length));
      return reduction == kMean ? sum * Round(ACL_FLOAT, 1.0 / length) : sum;
    });
  };
}

void PlanFatreluMul(Plan& plan) {
  plan.generated = true;
  if (plan.chip != Chip::kA2A3) {
    Fail(ACLNN_ERR_INNER_FIND_KERNEL_ERROR, "no kernel was found for ", TheState().soc);
  }
  const Tensor &x = plan.Input(0, kNpuFloats), &threshold = plan.Input(1, kNpuFloats);
  const Tensor& out = plan.Output(2, kNpuFloats);
  RequireSameType(x.dtype, threshold.dtype);
  RequireSameType(x.dtype, out.dtype);
  if (out.count() == 0) return;
  auto tiling = [](bool holds, const char* rule) {
    if (!holds) Fail(ACLNN_ERR_INNER_TILING_ERROR, "tiling failed: ", rule);
  };
  tiling(x.rank() >= 2, "the input needs at least 2 axes");
  tiling(threshold.count() == 1, "the threshold must have one element");
  const int last = x.rank() - 1;
  const int64_t half = x.dims[last] / 2;
  if (x.dims[last] == 1) Misuse(ACLNN_ERR_INNER_TILING_ERROR, "a last axis of 1 crashes CANN");
  tiling(half > 0 && half <= 512 && x.dims[last] % 2 == 0, "the last axis must be even, 2 to 1024");
  tiling(x.count() / x.dims[last] <= 200000, "there are more than 200000 rows");
  Shape written = x.dims;
  written[last] = half;
  if (out.dims != written) {  // Nobody looks at the output's shape.
    plan.output = std::make_shared<Tensor>(
        Tensor{Layout::Dense(x.dtype, written), out.address, out.offset, out.storage_count});
  }
  plan.workspace = 16 << 20;
  plan.kernel = [=](const Views& in, const View& y) {
    const double limit = Reader<double>(in[1], y.dtype).Next();
    // The comparison is strict, and a closed gate still multiplies.
    Map(in[0].Slice(last, 0, half), in[0].Slice(last, half, half), y, y.dtype, y.dtype,
        [=](double gate, double value) { return (gate > limit ? gate : 0) * value; });
  };
}

}  // namespace

Table KernelOperators() {
  return {
      {"Erfc", [](Plan& p) { Elementwise(p, kFloats + ACL_BOOL + ACL_INT64, kFloating, kErfc); }},
      {"InplaceErfc",
       [](Plan& p) { LaunchElementwise(p, CheckElementwise(p, 1, 0, kFloats, kSame), kErfc); }},
      {"Sigmoid", [](Plan& p) { PlanSigmoid(p, 1, kCommon); }},
      {"InplaceSigmoid", [](Plan& p) { PlanSigmoid(p, 0, kFloats); }},
      {"FastGeluV2",
       [](Plan& p) {
         const Signature types = CheckElementwise(p, 1, 1, kNpuFloats, kSame);
         LaunchElementwise(p, types, [=](double x) { return FastGeluV2(types.compute, x); });
         p.missing = p.chip != Chip::k950;
       }},
      {"MseLossOut", PlanMseLossOut},
      {"FatreluMul", PlanFatreluMul},
  };
}

}  // namespace jax_cann::simulator
