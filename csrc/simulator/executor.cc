// The two phases of every operator, and the checks on a kernel when its turn comes.
#include <cstring>

#include "simulator/call.h"
#include "simulator/memory.h"
#include "simulator/plan.h"
#include "simulator/stream.h"

namespace jax_cann::simulator {
namespace {

constexpr int kFault = ACL_ERROR_RT_VECTOR_CORE_EXCEPTION;

bool IsLive(const Argument& argument) {
  const State& state = TheState();
  const void* handle = argument.handle;
  return argument.kind == Argument::kInteger || state.tensors.Has(handle) ||
         state.lists.Has(handle) || state.scalars.Has(handle) || state.arrays.Has(handle);
}

void TraceTensors(std::initializer_list<Argument> arguments) {
  const State& state = TheState();
  std::string shapes, dtypes, strides, offsets, integers;
  auto add = [](std::string& list, const auto& item) {
    list += Text(list.empty() ? "" : ",", item);
  };
  auto add_tensor = [&](const void* handle) {
    if (!state.tensors.Has(handle)) return;
    const Tensor& tensor = *state.tensors.Get(handle);
    add(shapes, tensor.dims.ToString());
    add(dtypes, Quoted(Name(tensor.dtype)));
    add(strides, tensor.strides.ToString());
    add(offsets, tensor.offset);
  };
  for (const Argument& argument : arguments) {
    if (argument.kind == Argument::kInteger) add(integers, argument.integer);
    add_tensor(argument.handle);
    if (!state.lists.Has(argument.handle)) continue;
    for (const aclTensor* tensor : *state.lists.Get(argument.handle)) add_tensor(tensor);
  }
  TraceJson("shapes", "[" + shapes + "]");
  TraceJson("dtypes", "[" + dtypes + "]");
  TraceJson("strides", "[" + strides + "]");
  TraceJson("offsets", "[" + offsets + "]");
  TraceJson("integers", "[" + integers + "]");
}

// CANN compares a view with its storage only where it has to copy it.
void PlanCopy(Plan& plan, const Tensor& tensor, bool copied) {
  if (tensor.IsDense()) return;
  if (*std::min_element(tensor.strides.begin(), tensor.strides.end()) < 0) {
    Misuse(ACLNN_ERR_INNER_NULLPTR, "a stride is negative");
  }
  if (tensor.offset < 0 || tensor.offset + tensor.Span() > tensor.storage_count) {
    Misuse(ACLNN_ERR_INNER_NULLPTR, "a view reaches outside its storage");
  }
  if (copied) plan.Reserve(tensor.dtype, tensor.count());
}

char* End(const View& view) { return view.data + view.Span() * Width(view.dtype); }

bool Intersect(const View& a, const View& b) {
  return a.count() > 0 && b.count() > 0 && a.data < End(b) && b.data < End(a);
}

bool AreSame(const View& a, const View& b) {
  return a.data == b.data && Width(a.dtype) == Width(b.dtype) && a.count() == b.count() &&
         ((a.IsDense() && b.IsDense()) ||
          (a.dims == b.dims && a.BroadcastTo(a.dims).strides == b.BroadcastTo(a.dims).strides));
}

// Two slices of one array can interleave without sharing an element.
bool ShareBytes(const View& a, const View& b) {
  if (!Intersect(a, b)) return false;
  char* const start = std::min(a.data, b.data);
  std::vector<bool> taken(std::max(End(a), End(b)) - start);
  Cursor in_a(a), in_b(b);
  for (int64_t left = a.count(); left > 0; --left) {
    std::fill_n(taken.begin() + (in_a.Next() - start), Width(a.dtype), true);
  }
  for (int64_t left = b.count(); left > 0; --left) {
    const auto element = taken.begin() + (in_b.Next() - start);
    if (std::count(element, element + Width(b.dtype), true)) return true;
  }
  return false;
}

// On an NPU these are races between cores, which nothing reports.
void CheckOverlaps(const Plan& plan, const Views& inputs, const View& output, const View& scratch) {
  for (int axis = 0; axis < output.rank(); ++axis) {
    if (output.dims[axis] > 1 && output.strides[axis] == 0)
      Misuse(kFault, "the output is broadcast");
  }
  if (Intersect(output, scratch)) Misuse(kFault, "the workspace overlaps the output");
  for (const View& input : inputs) {
    if (Intersect(input, scratch)) Misuse(kFault, "the workspace overlaps an input");
    if (!(plan.in_place && AreSame(input, output)) && ShareBytes(output, input)) {
      Misuse(kFault, "the output overlaps an input");
    }
  }
}

// All of the first 64 KiB, and a cache line in every page after that.
void Scribble(const View& workspace) {
  const int64_t size = workspace.count();
  for (int64_t at = 0; at < size; at += 4096) {
    std::memset(workspace.data + at, kPoison, std::min<int64_t>(at < 65536 ? 4096 : 64, size - at));
  }
}

void Spoil(const View& output) {
  if (IsComplex(output.dtype)) return;
  Reader<double> right(output, output.dtype);
  Writer<double> wrong(output, output.dtype);
  for (int64_t left = output.count(); left > 0; --left) {
    const double x = right.Next();
    wrong.Put(IsFloating(output.dtype) ? 1.25 * x + 0.25 : x == 0);
  }
}

// Called with the state's mutex held.
void Run(const Plan& plan, int device, uintptr_t workspace, bool wrong) {
  std::vector<Region> regions;
  auto resolve = [&](const Tensor& tensor, const char* what) {
    View view{tensor, nullptr, plan.chip == Chip::kOld};
    if (tensor.count() == 0) return view;
    const int64_t width = Width(tensor.dtype);
    regions.push_back(
        KernelAccess(device, tensor.address + tensor.offset * width, tensor.Span() * width, what));
    if (tensor.address % 32 != 0) Misuse(kFault, what, " is not aligned to 32 bytes");
    view.data = regions.back().data;
    return view;
  };
  Views inputs;
  for (const auto& input : plan.inputs) inputs.push_back(resolve(*input, "an input"));
  const View output = resolve(*plan.output, "the output");
  const int64_t size = plan.workspace;
  const View scratch = resolve({{ACL_UINT8, {size}, {1}}, workspace, 0, size}, "the workspace");
  Unlocked unlocked;
  CheckOverlaps(plan, inputs, output, scratch);
  Scribble(scratch);
  plan.kernel(inputs, output);
  if (wrong) Spoil(output);
}

}  // namespace

Operator::Operator(const char* name)
    : phase1(TheState().functions.at(Text("aclnn", name, "GetWorkspaceSize"))),
      phase2(TheState().functions.at(Text("aclnn", name))) {
  for (auto table : {KernelOperators, ElementwiseOperators, MovementOperators, ReductionOperators,
                     MatmulOperators}) {
    for (const Row& row : table()) {
      if (std::strcmp(row.name, name) == 0) planner = row.planner;
    }
  }
}

void Phase1(const Operator& op, std::initializer_list<Argument> arguments, uint64_t* workspace_size,
            aclOpExecutor** executor) {
  State& state = TheState();
  if (Tracing()) TraceTensors(arguments);
  if (!op.planner) Fail(ACLNN_ERR_INNER, "the simulator has no row for this operator");
  if (!workspace_size || !executor) Fail(ACLNN_ERR_PARAM_NULLPTR, "a pointer for a result is null");
  auto plan = std::make_shared<Plan>(op, state.chip);
  int position = 0;
  for (const Argument& argument : arguments) {
    if (argument.kind != Argument::kInteger && !argument.handle) {
      Fail(ACLNN_ERR_PARAM_NULLPTR, "argument ", position, " is null");
    }
    plan->arguments.at(position++) = argument;
  }
  op.planner(*plan);
  if (!plan->kernel || plan->output->count() == 0) {
    plan->kernel = nullptr;
    plan->workspace = 0;
  } else if (plan->missing || op.phase2.hidden || state.any_function.hidden) {
    Fail(plan->generated ? ACLNN_ERR_INNER_FIND_KERNEL_ERROR : ACLNN_ERR_INNER_NULLPTR,
         "no kernel was found for ", state.soc);
  } else {
    for (const auto& input : plan->inputs) PlanCopy(*plan, *input, !plan->reads_views);
    PlanCopy(*plan, *plan->output, true);
  }
  Trace("workspace", plan->workspace);
  *workspace_size = plan->workspace;
  *executor = state.executors.Add<aclOpExecutor>(std::move(plan));
}

void Phase2(const Operator& op, void* workspace, uint64_t workspace_size, aclOpExecutor* executor,
            aclrtStream handle) {
  State& state = TheState();
  if (!executor) Misuse(ACLNN_ERR_PARAM_NULLPTR, "the executor is null");
  const Plan& planned = *state.executors.Get(executor);
  const bool is_null = workspace_size > 0 && !workspace;
  if (is_null || workspace_size < planned.workspace) {
    const std::string problem =
        is_null ? "the workspace is null" : "the workspace is smaller than phase 1 asked for";
    // Only a generated entry point looks, and then it keeps the executor.
    if (planned.generated)
      Misuse(is_null ? ACLNN_ERR_PARAM_NULLPTR : ACLNN_ERR_PARAM_INVALID, problem);
    NoteMisuse(problem);
  }
  std::shared_ptr<const Plan> plan = state.executors.Take(executor);
  if (&plan->op != &op) Misuse(ACLNN_ERR_INNER, "the executor is one of ", plan->op.phase2.name);
  if (!std::all_of(plan->arguments.begin(), plan->arguments.end(), IsLive)) {
    Misuse(ACLNN_ERR_INNER, "a descriptor was destroyed between the two phases");
  }
  auto stream = OwnStream(handle);
  if (!plan->kernel) return;
  const bool faults = op.phase2.fault.Fires() || state.any_function.fault.Fires();
  if (!state.arithmetic && !faults) return;
  stream->Enqueue([plan = std::move(plan), device = stream->device, workspace, faults,
                   wrong = op.phase2.wrong || state.any_function.wrong] {
    try {
      if (faults) Fail(kFault, "a simulated fault");
      Run(*plan, device, reinterpret_cast<uintptr_t>(workspace), wrong);
    } catch (Failure& failure) {
      failure.message = Text("the kernel of ", plan->op.phase2.name, " failed: ", failure.message);
      throw;
    }
  });
}

void aclDestroyAclOpExecutor(aclOpExecutor* executor) {
  if (!executor) Misuse(ACLNN_ERR_INNER_NULLPTR, "the executor is null");
  TheState().executors.Take(executor);
}

}  // namespace jax_cann::simulator
