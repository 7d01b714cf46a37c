#include "simulator/ops/loops.h"

#include <numeric>

namespace jax_cann::simulator {

Signature CheckElementwise(Plan& plan, int arity, int output, Types types, Rule rule) {
  const Tensor &a = plan.Input(0, types), &b = arity == 2 ? plan.Input(1, types) : a;
  const Tensor& out = plan.Output(output, kReal);
  RequireShape(out, Broadcast(a.dims, b.dims));
  plan.in_place = true;
  if (rule == kLogical) return {ACL_BOOL, ACL_BOOL};
  aclDataType compute = Promote(a.dtype, b.dtype);
  if (rule == kPredicate) return {compute, ACL_BOOL};
  if (rule == kSame) RequireSameType(compute, out.dtype);
  if (rule == kFloating && !IsFloating(compute)) compute = ACL_FLOAT;
  RequireCastable(compute, out);
  return {compute, compute};
}

void Tabulated(const View& in, const View& out, const std::function<void(View, View)>& kernel) {
  constexpr int64_t kValues = 1 << 16;
  if (Width(in.dtype) != 2 || Width(out.dtype) != 2 || out.count() < 2 * kValues) {
    return kernel(in, out);
  }
  std::vector<uint16_t> table(kValues);
  std::iota(table.begin(), table.end(), 0);
  auto as = [&](const View& like) {
    return View{Layout::Dense(like.dtype, {kValues}), reinterpret_cast<char*>(table.data()),
                like.saturates};
  };
  kernel(as(in), as(out));
  Cursor from(in), to(out);
  uint16_t chunk[kChunk];
  for (int64_t left = out.count(); left > 0; left -= kChunk) {
    const int64_t count = std::min(left, kChunk);
    from.Read(reinterpret_cast<char*>(chunk), count);
    for (int64_t i = 0; i < count; ++i) chunk[i] = table[chunk[i]];
    to.Write(reinterpret_cast<char*>(chunk), count);
  }
}

}  // namespace jax_cann::simulator
