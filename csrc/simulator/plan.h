// What an operator's phase 1 works with. A planner checks the arguments as CANN does and, unless
// there is nothing to do, leaves a kernel. The finished plan is the executor.
#pragma once

#include <array>
#include <functional>

#include "simulator/api.h"
#include "simulator/view.h"

namespace jax_cann::simulator {

// A set of data types on each chip. The oldest chips never have bfloat16.
class Types {
 public:
  constexpr Types(aclDataType dtype)
      : masks_{dtype == ACL_BF16 ? 0 : 1u << dtype, 1u << dtype, 1u << dtype} {}

  constexpr Types operator+(Types more) const {
    for (int chip = 0; chip < 3; ++chip) more.masks_[chip] |= masks_[chip];
    return more;
  }
  constexpr Types operator-(Types less) const {
    for (int chip = 0; chip < 3; ++chip) less.masks_[chip] = masks_[chip] & ~less.masks_[chip];
    return less;
  }
  constexpr Types OnlyOn(Chip only) const {
    Types types = *this;
    for (int chip = 0; chip < 3; ++chip) types.masks_[chip] *= chip == static_cast<int>(only);
    return types;
  }
  constexpr bool Has(Chip chip, aclDataType dtype) const {
    return dtype >= 0 && dtype < 32 && masks_[static_cast<int>(chip)] >> dtype & 1;
  }

 private:
  uint32_t masks_[3];
};

inline constexpr Types kNpuFloats = Types(ACL_FLOAT) + ACL_FLOAT16 + ACL_BF16;
inline constexpr Types kFloats = kNpuFloats + ACL_DOUBLE;
inline constexpr Types kIndices = Types(ACL_INT32) + ACL_INT64;
inline constexpr Types kIntegers = kIndices + ACL_INT8 + ACL_UINT8 + ACL_INT16;
inline constexpr Types kWideUnsigned = Types(ACL_UINT16) + ACL_UINT32 + ACL_UINT64;
inline constexpr Types kComplex = Types(ACL_COMPLEX64) + ACL_COMPLEX128;
inline constexpr Types kCommon = kFloats + kIntegers + ACL_BOOL;  // What most operators take.
inline constexpr Types kReal = kCommon + kWideUnsigned;

constexpr Types On950(Types types) { return types.OnlyOn(Chip::k950); }

using Views = std::vector<View>;
// It gets the inputs in the order in which the planner asked for them.
using Kernel = std::function<void(const Views& inputs, const View& output)>;

struct Plan {
  Plan(const Operator& op, Chip chip) : op(op), chip(chip) {}

  // These take the position of a parameter in the prototype.
  const Tensor& Input(int position, Types types) { return Add(arguments[position].handle, types); }
  const Tensor& Output(int position, Types types);
  std::vector<const Tensor*> Inputs(int position, Types types);
  const Scalar& ScalarAt(int position, Types types) const;
  const std::vector<int64_t>& Array(int position) const;
  int64_t Integer(int position) const { return arguments[position].integer; }

  void RequireType(aclDataType dtype, Types types) const;
  // Asks for workspace for a result that CANN keeps between two of its kernels.
  void Reserve(aclDataType dtype, int64_t count);
  // The same for each tensor that has to be cast to or from `dtype`.
  void ReserveCasts(aclDataType dtype, aclDataType result);

  const Operator& op;
  const Chip chip;
  std::array<Argument, 8> arguments;
  std::vector<std::shared_ptr<const Tensor>> inputs;
  std::shared_ptr<const Tensor> output;
  uint64_t workspace = 0;
  Kernel kernel;
  bool in_place = false;     // The output may be the very same view as an input.
  bool reads_views = false;  // The inputs are not first copied to be dense.
  bool generated = false;    // CANN generates this entry point, and its codes differ.
  bool missing = false;      // This chip has no such kernel.

 private:
  const Tensor& Add(const void* handle, Types types);
};

struct Row {
  const char* name;
  void (*planner)(Plan&);
};
using Table = std::vector<Row>;
Table KernelOperators();
Table ElementwiseOperators();
Table MovementOperators();
Table ReductionOperators();
Table MatmulOperators();

// Each of these fails with ACLNN_ERR_PARAM_INVALID.
inline void Require(bool holds, const char* otherwise) {
  if (!holds) Fail(ACLNN_ERR_PARAM_INVALID, otherwise);
}
void RequireShape(const Tensor& tensor, const Shape& expected, int code = ACLNN_ERR_PARAM_INVALID);
void RequireSameType(aclDataType a, aclDataType b);
void RequireCastable(aclDataType result, const Tensor& output);
aclDataType Promote(aclDataType a, aclDataType b);
Shape Broadcast(const Shape& a, const Shape& b);
int Axis(int64_t axis, const Tensor& tensor);  // A scalar has the axis 0.
// One bit for each axis.
uint32_t Axes(const std::vector<int64_t>& axes, const Tensor& tensor, bool may_repeat = false);

}  // namespace jax_cann::simulator
