// What can be settled while tracing is in jax_cann/_ops. What is here depends on the size of the
// shard or the symbolic batch that a call meets at run time.
#include "ops/kernels.h"

#include <algorithm>

namespace jax_cann {
namespace {

void Require(bool holds, const char* rule) {
  if (!holds) throw Error(std::string("malformed custom call: ") + rule);
}

// CANN takes at most 8 axes.
Layout Flat(const DeviceArray& array) {
  return Layout::Dense(array.dtype, {ElementCount(array.dims)});
}

template <const Op& op>
void Elementwise(const Call& call) {
  Layout x = Flat(call.operands[0]), y = Flat(call.result);
  call.Launch(op, {Tensor{&x, call.operands[0].data}, Tensor{&y, call.result.data}});
}

template <const Op& op>
void InPlace(const Call& call) {
  Layout x = Flat(call.result);
  call.Launch(op, {Tensor{&x, call.result.data}});
}

void MseLossOut(const Call& call) {
  const DeviceArray &x = call.operands[0], &target = call.operands[1], &loss = call.result;
  const int64_t reduction = call.attributes[0];
  Require(ElementCount(loss.dims) == 0 || (x.bytes() > 0 && target.bytes() > 0),
          "CANN leaves the loss of an empty batch unwritten");
  const bool elementwise = reduction == 0 && x.dims == target.dims;
  auto layout = [&](const DeviceArray& array) {
    return elementwise ? Flat(array) : Layout::Dense(array.dtype, array.dims);
  };
  Layout layouts[] = {layout(x), layout(target), layout(loss)};
  call.Launch(aclnn::MseLossOut, {Tensor{&layouts[0], x.data}, Tensor{&layouts[1], target.data},
                                  reduction, Tensor{&layouts[2], loss.data}});
}

void FatreluMul(const Call& call) {
  constexpr int64_t kMaxRows = 200000;  // A multiple of 32, so every chunk stays aligned.
  const DeviceArray &x = call.operands[0], &threshold = call.operands[1], &y = call.result;
  // The kernel never looks at the shape of its output.
  Require(!x.dims.empty() && !y.dims.empty() && x.dims.back() == 2 * y.dims.back() &&
              x.dtype == y.dtype && x.bytes() == 2 * y.bytes(),
          "the result must be the operand with its last axis halved");
  if (y.bytes() == 0) return;
  const int64_t width = y.dims.back(), rows = ElementCount(y.dims) / width;
  // A partitioned program repeats the threshold for every row.
  Require(threshold.bytes() > 0, "the threshold is empty");
  const Layout scalar = Layout::Dense(threshold.dtype, {1});
  for (int64_t row = 0; row < rows; row += kMaxRows) {
    const int64_t count = std::min(kMaxRows, rows - row);
    const size_t skip = row * width * ByteWidth(y.dtype);
    Layout in = Layout::Dense(x.dtype, {count, 2 * width});
    Layout out = Layout::Dense(y.dtype, {count, width});
    call.Launch(aclnn::FatreluMul,
                {Tensor{&in, static_cast<char*>(x.data) + 2 * skip},
                 Tensor{&scalar, threshold.data}, Tensor{&out, static_cast<char*>(y.data) + skip}});
  }
}

}  // namespace

const std::vector<Kernel>& Kernel::All() {
  static const auto* kernels = new std::vector<Kernel>{
      {"erfc", 1, {}, false, Elementwise<aclnn::Erfc>},
      {"inplace_erfc", 1, {}, true, InPlace<aclnn::InplaceErfc>},
      {"sigmoid", 1, {}, false, Elementwise<aclnn::Sigmoid>},
      {"inplace_sigmoid", 1, {}, true, InPlace<aclnn::InplaceSigmoid>},
      {"fast_gelu_v2", 1, {}, false, Elementwise<aclnn::FastGeluV2>},
      {"mse_loss_out", 2, {"reduction"}, false, MseLossOut},
      {"fatrelu_mul", 2, {}, false, FatreluMul},
  };
  return *kernels;
}

const Kernel& Kernel::ForTarget(std::string_view target) {
  for (const Kernel& kernel : All()) {
    if (kernel.target() == target) return kernel;
  }
  throw Error("unknown custom call " + std::string(target));
}

void Kernel::Launch(const Call& call) const {
  Require(call.operands.size() == operand_count, "wrong number of operands");
  Require(call.attributes.size() == attributes.size(), "wrong number of attributes");
  if (in_place) {
    const DeviceArray& x = call.operands[0];
    Require(
        x.data == call.result.data && x.dtype == call.result.dtype && x.dims == call.result.dims,
        "the result must alias the operand");
  }
  launch(call);
}

std::string Kernel::Describe(const std::vector<DeviceArray>& operands) const {
  std::string text = name;
  for (const DeviceArray& operand : operands) {
    text += &operand == operands.data() ? " on " : ", ";
    text += jax_cann::Describe(operand.dtype, operand.dims);
  }
  return text;
}

}  // namespace jax_cann
