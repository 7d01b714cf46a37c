// A compiled program: steps that work on numbered slots of device memory. jax_cann/_device decides
// what they are. Nothing here knows what an operator means.
#pragma once

#include <functional>
#include <variant>

#include "ops/kernels.h"
#include "pjrt/stream.h"

namespace jax_cann::pjrt {

using Slot = size_t;
using Slots = std::vector<Slot>;
using Bytes = std::vector<char>;

// The state of one run.
struct Frame {
  Submission& submission;
  std::vector<Allocation> slots;
};

struct Operand {
  Slot slot;
  Layout layout;
};

using Parameter = std::variant<int64_t, Operand, Scalar, Dims, std::vector<Operand>>;

// A slot's first bytes.
using Extent = std::pair<Slot, size_t>;

// Each method but `Run` appends a step.
class Block {
 public:
  void Run(Frame& frame) const;

  void Allocate(Slot slot, size_t bytes);
  void Release(Slots slots);
  // Makes the targets share the sources' memory, all at once, so that two slots can swap.
  void Assign(Slots targets, Slots sources);
  // Copies the slot's memory unless nothing else refers to it. Then it may be overwritten.
  void Own(Slot slot, size_t bytes);

  // `origin` says in an error what the launch was for.
  void Launch(std::string origin, const Op& op, std::vector<Parameter> parameters, Mode mode);
  void CustomCall(const Kernel& kernel, std::vector<Operand> operands, Operand result,
                  std::vector<int64_t> attributes);

  using HostFunction = std::function<std::vector<Bytes>(const std::vector<Bytes>&)>;
  void OnHost(HostFunction function, std::vector<Extent> inputs, std::vector<Extent> outputs);

  // Without a count, each turn waits for the stream to read a bool. `check_interrupt` may throw.
  void Loop(std::optional<int64_t> count, Block condition, Slot predicate, Block body,
            std::function<void()> check_interrupt);
  // Waits for the stream to read an int32.
  void Case(Slot index, std::vector<Block> branches);

 private:
  std::vector<std::function<void(Frame&)>> steps_;
};

struct Result {
  Slot slot;
  std::string dtype;
  Dims dims;
};

struct Program {
  std::string name;
  int ordinal;
  Bytes device_assignment;  // Serialised, as JAX gave it.
  size_t slot_count;
  std::vector<size_t> argument_bytes;  // Argument i arrives in slot i.
  Slots donated;
  std::vector<std::pair<Slot, Bytes>> constants;
  Block body;
  std::vector<Result> results;
};

struct Compiler {
  // The newest that it reads. Without this, jaxlib sends an older one, which lacks some of its ops.
  std::vector<int64_t> stablehlo_version;
  // Takes a portable StableHLO artefact, and XLA's serialised options.
  std::function<Program(std::string_view code, std::string_view options)> compile;
};

}  // namespace jax_cann::pjrt
