// The prototypes of the aclnn operators that we launch: X(Name, parameters...) stands for
//   aclnnStatus aclnnNameGetWorkspaceSize(parameters..., uint64_t* size, aclOpExecutor** executor);
//   aclnnStatus aclnnName(void* workspace, uint64_t size, aclOpExecutor*, aclrtStream);
#pragma once

// The kernels behind the package's own operators.
#define ACLNN_KERNEL_OPS(X)                                              \
  X(Erfc, const aclTensor*, aclTensor*)                                  \
  X(InplaceErfc, const aclTensor*)                                       \
  X(Sigmoid, const aclTensor*, aclTensor*)                               \
  X(InplaceSigmoid, aclTensor*)                                          \
  X(FastGeluV2, const aclTensor*, const aclTensor*)                      \
  X(MseLossOut, const aclTensor*, const aclTensor*, int64_t, aclTensor*) \
  X(FatreluMul, const aclTensor*, const aclTensor*, const aclTensor*)

// What the cann device runs the rest of a program on.
#define ACLNN_DEVICE_OPS(X)                                                                    \
  X(Abs, const aclTensor*, aclTensor*)                                                         \
  X(Neg, const aclTensor*, aclTensor*)                                                         \
  X(Sign, const aclTensor*, aclTensor*)                                                        \
  X(Exp, const aclTensor*, aclTensor*)                                                         \
  X(Expm1, const aclTensor*, aclTensor*)                                                       \
  X(Log, const aclTensor*, aclTensor*)                                                         \
  X(Log1p, const aclTensor*, aclTensor*)                                                       \
  X(Sqrt, const aclTensor*, aclTensor*)                                                        \
  X(Rsqrt, const aclTensor*, aclTensor*)                                                       \
  X(Tanh, const aclTensor*, aclTensor*)                                                        \
  X(Sin, const aclTensor*, aclTensor*)                                                         \
  X(Cos, const aclTensor*, aclTensor*)                                                         \
  X(Erf, const aclTensor*, aclTensor*)                                                         \
  X(Floor, const aclTensor*, aclTensor*)                                                       \
  X(Ceil, const aclTensor*, aclTensor*)                                                        \
  X(Round, const aclTensor*, aclTensor*)                                                       \
  X(IsFinite, const aclTensor*, aclTensor*)                                                    \
  X(LogicalNot, const aclTensor*, aclTensor*)                                                  \
  X(BitwiseNot, const aclTensor*, aclTensor*)                                                  \
  X(Add, const aclTensor*, const aclTensor*, const aclScalar*, aclTensor*)                     \
  X(Sub, const aclTensor*, const aclTensor*, const aclScalar*, aclTensor*)                     \
  X(Mul, const aclTensor*, const aclTensor*, aclTensor*)                                       \
  X(Div, const aclTensor*, const aclTensor*, aclTensor*)                                       \
  X(DivMod, const aclTensor*, const aclTensor*, int, aclTensor*)                               \
  X(FmodTensor, const aclTensor*, const aclTensor*, aclTensor*)                                \
  X(PowTensorTensor, const aclTensor*, const aclTensor*, aclTensor*)                           \
  X(Atan2, const aclTensor*, const aclTensor*, aclTensor*)                                     \
  X(Maximum, const aclTensor*, const aclTensor*, aclTensor*)                                   \
  X(Minimum, const aclTensor*, const aclTensor*, aclTensor*)                                   \
  X(EqTensor, const aclTensor*, const aclTensor*, aclTensor*)                                  \
  X(NeTensor, const aclTensor*, const aclTensor*, aclTensor*)                                  \
  X(LtTensor, const aclTensor*, const aclTensor*, aclTensor*)                                  \
  X(LeTensor, const aclTensor*, const aclTensor*, aclTensor*)                                  \
  X(GtTensor, const aclTensor*, const aclTensor*, aclTensor*)                                  \
  X(GeTensor, const aclTensor*, const aclTensor*, aclTensor*)                                  \
  X(LogicalAnd, const aclTensor*, const aclTensor*, aclTensor*)                                \
  X(LogicalOr, const aclTensor*, const aclTensor*, aclTensor*)                                 \
  X(LogicalXor, const aclTensor*, const aclTensor*, aclTensor*)                                \
  X(BitwiseAndTensor, const aclTensor*, const aclTensor*, aclTensor*)                          \
  X(BitwiseOrTensor, const aclTensor*, const aclTensor*, aclTensor*)                           \
  X(BitwiseXorTensor, const aclTensor*, const aclTensor*, aclTensor*)                          \
  X(LeftShift, const aclTensor*, const aclTensor*, aclTensor*)                                 \
  X(RightShift, const aclTensor*, const aclTensor*, aclTensor*)                                \
  X(SWhere, const aclTensor*, const aclTensor*, const aclTensor*, aclTensor*)                  \
  X(Cast, const aclTensor*, aclDataType, aclTensor*)                                           \
  X(InplaceCopy, aclTensor*, const aclTensor*)                                                 \
  X(Arange, const aclScalar*, const aclScalar*, const aclScalar*, aclTensor*)                  \
  X(Cat, const aclTensorList*, int64_t, aclTensor*)                                            \
  X(Flip, const aclTensor*, const aclIntArray*, aclTensor*)                                    \
  X(ReduceSum, const aclTensor*, const aclIntArray*, bool, aclDataType, aclTensor*)            \
  X(ProdDim, const aclTensor*, int64_t, bool, aclDataType, aclTensor*)                         \
  X(Amax, const aclTensor*, const aclIntArray*, bool, aclTensor*)                              \
  X(Amin, const aclTensor*, const aclIntArray*, bool, aclTensor*)                              \
  X(All, const aclTensor*, const aclIntArray*, bool, aclTensor*)                               \
  X(Any, const aclTensor*, const aclIntArray*, bool, aclTensor*)                               \
  X(Cumsum, const aclTensor*, int64_t, aclDataType, aclTensor*)                                \
  X(Matmul, const aclTensor*, const aclTensor*, aclTensor*, int8_t)                            \
  X(BatchMatMul, const aclTensor*, const aclTensor*, aclTensor*, int8_t)                       \
  X(IndexSelect, const aclTensor*, int64_t, const aclTensor*, aclTensor*)                      \
  X(IndexAdd, const aclTensor*, int64_t, const aclTensor*, const aclTensor*, const aclScalar*, \
    aclTensor*)                                                                                \
  X(InplaceIndexCopy, aclTensor*, int64_t, const aclTensor*, const aclTensor*)

#define ACLNN_OPS(X) ACLNN_KERNEL_OPS(X) ACLNN_DEVICE_OPS(X)
