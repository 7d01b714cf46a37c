// Everything that the simulator remembers. One mutex guards it; waits and kernels run without.
#pragma once

#include <map>
#include <mutex>

#include "simulator/handles.h"
#include "simulator/layout.h"

namespace jax_cann::simulator {

struct Allocation;
struct Context;
struct Event;
struct Plan;
struct Stream;

// A2 and A3 run the same code, and so do the two oldest chips, 910 and 310P.
enum class Chip { kOld, kA2A3, k950 };

// Fires once, at the n-th event from now.
struct Countdown {
  int64_t left = 0;
  bool Fires() { return left > 0 && --left == 0; }
};

// A C function, and what has been ordered for it. An operator's orders are kept with its phase 2.
struct Function {
  std::string name;
  uint64_t calls = 0;
  Countdown fail = {};
  Failure failure = {};
  Countdown fault = {};
  bool wrong = false;
  bool hidden = false;
};

struct Device {
  int references = 0;
  aclrtContext default_context = nullptr;
  size_t bytes = 0;
};

using Allocations = std::map<uintptr_t, std::shared_ptr<Allocation>>;
using TensorList = std::vector<const aclTensor*>;

struct State {
  State();  // Reads the controls in the environment.

  std::mutex mutex;

  std::string soc = "Ascend910B3";
  Chip chip = Chip::kA2A3;
  int device_count = 1;
  size_t capacity = size_t{16} << 30;  // Of each device.
  bool arithmetic = true;
  int wait_ms = 0;
  int trace_files[2] = {-1, -1};  // The process's trace, and a test's.
  std::string bad_control;        // What was wrong in the environment.

  std::map<std::string, Function, std::less<>> functions;
  Function any_function{"*"};
  std::vector<std::string> misuses;

  uint64_t init_references = 0;
  std::map<int, Device> devices;
  Allocations device_memory, pinned_memory;
  size_t bytes = 0, peak_bytes = 0;  // Of all devices together.

  Handles<Context> contexts{"context", ACL_ERROR_RT_CONTEXT_NULL};
  Handles<Stream> streams{"stream", ACL_ERROR_RT_PARAM_INVALID};
  Handles<Event> events{"event", ACL_ERROR_RT_PARAM_INVALID};
  Handles<Tensor> tensors{"tensor", ACLNN_ERR_PARAM_INVALID};
  Handles<TensorList> lists{"tensor list", ACLNN_ERR_PARAM_INVALID};
  Handles<Scalar> scalars{"scalar", ACLNN_ERR_PARAM_INVALID};
  Handles<std::vector<int64_t>> arrays{"integer array", ACLNN_ERR_PARAM_INVALID};
  Handles<Plan> executors{"executor", ACLNN_ERR_INNER};
};

State& TheState();

// Lets other threads in, for as long as it lives.
struct Unlocked {
  Unlocked() { TheState().mutex.unlock(); }
  ~Unlocked() { TheState().mutex.lock(); }
};

}  // namespace jax_cann::simulator
