#include "pjrt/plan.h"

#include <chrono>
#include <utility>

namespace jax_cann::pjrt {
namespace {

[[noreturn]] void Blame(const std::string& culprit, const Error& error) {
  throw Error(culprit + ": " + error.what(), error.code);
}

// A launch's arguments are built once. A run fills in the addresses, during its turn on the stream.
class PreparedLaunch {
 public:
  PreparedLaunch(std::string origin, const Op& op, std::vector<Parameter> parameters, Mode mode)
      : origin_(std::move(origin)), op_(op), parameters_(std::move(parameters)), mode_(mode) {
    arguments_.reserve(parameters_.size());  // `tensors_` points into it.
    for (const Parameter& parameter : parameters_) {
      std::visit([this](const auto& value) { Add(value); }, parameter);
    }
  }

  void Run(Frame& frame) {
    for (auto [tensor, slot] : tensors_) tensor->data = frame.slots.at(slot).get();
    try {
      op_.Launch(frame.submission.stream().queue(), arguments_.data(), arguments_.size(), mode_);
    } catch (const Error& error) {
      std::string shapes;
      for (auto [tensor, slot] : tensors_) {
        shapes +=
            (shapes.empty() ? "" : ", ") + Describe(tensor->layout->dtype, tensor->layout->dims);
      }
      Blame(origin_ + " as " + op_.name() + "(" + shapes + ")", error);
    }
  }

 private:
  template <typename T>
  void Add(const T& value) {
    arguments_.emplace_back(value);
  }
  void Add(const Operand& operand) {
    Bind(std::get<Tensor>(arguments_.emplace_back(Tensor{})), operand);
  }
  void Add(const std::vector<Operand>& operands) {
    using List = std::vector<Tensor>;
    List& list = std::get<List>(arguments_.emplace_back(List(operands.size())));
    for (size_t i = 0; i < list.size(); ++i) Bind(list[i], operands[i]);
  }
  void Bind(Tensor& tensor, const Operand& operand) {
    tensor.layout = &operand.layout;
    tensors_.emplace_back(&tensor, operand.slot);
  }

  const std::string origin_;
  const Op& op_;
  const std::vector<Parameter> parameters_;
  const Mode mode_;
  std::vector<Argument> arguments_;
  std::vector<std::pair<Tensor*, Slot>> tensors_;
};

template <typename T>
T Read(Frame& frame, Slot slot) {
  T value;
  const Ticket ticket = frame.submission.Finish();
  frame.submission.Yield([&] {
    frame.submission.stream().Download(ticket, &value, frame.slots.at(slot).get(), sizeof value);
  });
  return value;
}

}  // namespace

void Block::Run(Frame& frame) const {
  for (const auto& step : steps_) step(frame);
}

void Block::Allocate(Slot slot, size_t bytes) {
  steps_.push_back([=](Frame& frame) { frame.slots.at(slot) = frame.submission.Allocate(bytes); });
}

void Block::Release(Slots slots) {
  steps_.push_back([=](Frame& frame) {
    for (Slot slot : slots) frame.slots.at(slot).reset();
  });
}

void Block::Assign(Slots targets, Slots sources) {
  steps_.push_back([=](Frame& frame) {
    std::vector<Allocation> held;
    for (Slot slot : sources) held.push_back(frame.slots.at(slot));
    for (size_t i = 0; i < held.size(); ++i) frame.slots.at(targets.at(i)) = std::move(held[i]);
  });
}

void Block::Own(Slot slot, size_t bytes) {
  steps_.push_back([=](Frame& frame) {
    Allocation& memory = frame.slots.at(slot);
    if (memory.use_count() > 1) memory = frame.submission.Duplicate(memory, bytes);
  });
}

void Block::Launch(std::string origin, const Op& op, std::vector<Parameter> parameters, Mode mode) {
  auto launch =
      std::make_shared<PreparedLaunch>(std::move(origin), op, std::move(parameters), mode);
  steps_.push_back([launch](Frame& frame) { launch->Run(frame); });
}

void Block::CustomCall(const Kernel& kernel, std::vector<Operand> operands, Operand result,
                       std::vector<int64_t> attributes) {
  steps_.push_back([=, &kernel](Frame& frame) {
    auto array = [&](const Operand& operand) {
      return DeviceArray{operand.layout.dtype, operand.layout.dims,
                         frame.slots.at(operand.slot).get()};
    };
    Call call{frame.submission.stream().queue(), {}, array(result), attributes};
    for (const Operand& operand : operands) call.operands.push_back(array(operand));
    try {
      kernel.Launch(call);
    } catch (const Error& error) {
      Blame(kernel.Describe(call.operands), error);
    }
  });
}

void Block::OnHost(HostFunction function, std::vector<Extent> inputs, std::vector<Extent> outputs) {
  steps_.push_back([=](Frame& frame) {
    Submission& submission = frame.submission;
    const Ticket ticket = submission.Finish();
    std::vector<Bytes> results;
    submission.Yield([&] {
      std::vector<Bytes> arguments;
      for (auto [slot, bytes] : inputs) {
        submission.stream().Download(ticket, arguments.emplace_back(bytes).data(),
                                     frame.slots.at(slot).get(), bytes);
      }
      results = function(arguments);
    });
    for (size_t i = 0; i < outputs.size(); ++i) {
      auto [slot, bytes] = outputs[i];
      if (results.at(i).size() != bytes)
        throw Error("a host fallback gave a result of the wrong size");
      frame.slots.at(slot) = submission.Upload(results[i].data(), bytes);
    }
  });
}

void Block::Loop(std::optional<int64_t> count, Block condition, Slot predicate, Block body,
                 std::function<void()> check_interrupt) {
  steps_.push_back([=](Frame& frame) {
    using Clock = std::chrono::steady_clock;
    Clock::time_point checked = Clock::now();
    for (int64_t i = 0;; ++i) {
      condition.Run(frame);
      if (count ? i >= *count : !Read<uint8_t>(frame, predicate)) return;
      body.Run(frame);
      if (Clock::now() - checked < std::chrono::milliseconds(100)) continue;
      frame.submission.Yield(check_interrupt);
      checked = Clock::now();
    }
  });
}

void Block::Case(Slot index, std::vector<Block> branches) {
  steps_.push_back([index, branches = std::move(branches)](Frame& frame) {
    // An index out of range, negative ones included, selects the last branch.
    branches.at(std::min<size_t>(Read<uint32_t>(frame, index), branches.size() - 1)).Run(frame);
  });
}

}  // namespace jax_cann::pjrt
