// The package's custom calls, as launches on device memory. Both NPU routes run them.
#pragma once

#include <initializer_list>
#include <string>
#include <string_view>
#include <vector>

#include "ops/launch.h"

namespace jax_cann {

// A dense, row-major array in device memory.
struct DeviceArray {
  aclDataType dtype;
  Dims dims;
  void* data;

  size_t bytes() const { return ElementCount(dims) * ByteWidth(dtype); }
};

struct Call {
  Queue& queue;
  std::vector<DeviceArray> operands;
  DeviceArray result;
  std::vector<int64_t> attributes;  // In the order of Kernel::attributes.
  Mode mode = Mode::kRun;

  void Launch(const Op& op, std::initializer_list<Argument> arguments) const {
    op.Launch(queue, arguments.begin(), arguments.size(), mode);
  }
};

// Exported programs store `target`, the operands and the attributes: never change their meaning.
struct Kernel {
  std::string name;  // The public function's.
  size_t operand_count;
  std::vector<std::string> attributes;  // Each is an int64.
  bool in_place;                        // The result is the first operand's memory.
  void (*launch)(const Call&);

  static const std::vector<Kernel>& All();
  static const Kernel& ForTarget(std::string_view target);

  std::string target() const { return "jax_cann_" + name; }
  // Queues the call and does not wait.
  void Launch(const Call& call) const;
  // "erfc on float32[3]", to put before an error.
  std::string Describe(const std::vector<DeviceArray>& operands) const;
};

}  // namespace jax_cann
