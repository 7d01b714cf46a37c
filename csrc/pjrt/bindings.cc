#include "pjrt/bindings.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include <algorithm>

#include "pjrt/plugin.h"

namespace nb = nanobind;

namespace jax_cann::pjrt {
namespace {

// JAX may drop an executable on any thread, under its own locks, or after Python has ended. Taking
// the GIL there could deadlock, so its Python objects wait here for the next call into Python.
class Orphans {
 public:
  static std::shared_ptr<PyObject> Hold(nb::object object) {
    return {object.release().ptr(), [](PyObject* orphan) {
              std::lock_guard lock(Instance().mutex_);
              Instance().objects_.push_back(orphan);
            }};
  }

  static void Release() {
    std::vector<PyObject*> objects;
    {
      std::lock_guard lock(Instance().mutex_);
      objects.swap(Instance().objects_);
    }
    for (PyObject* object : objects) Py_DECREF(object);
  }

 private:
  static Orphans& Instance() {
    static auto* orphans = new Orphans;
    return *orphans;
  }

  std::mutex mutex_;
  std::vector<PyObject*> objects_;
};

// Runs `task` under the GIL. A Python exception cannot cross PJRT, so it becomes an Error.
template <typename Task>
auto InPython(Task task) {
  nb::gil_scoped_acquire gil;
  Orphans::Release();
  try {
    return task();
  } catch (const nb::python_error& error) {
    // These are ours, and say all there is to say. Any other needs its traceback.
    const bool plain = error.matches(PyExc_RuntimeError) || error.matches(PyExc_Warning);
    Error converted(plain ? nb::str(error.value()).c_str() : error.what());
    if (error.matches(PyExc_KeyboardInterrupt)) PyErr_SetInterrupt();
    throw converted;
  }
}

Bytes ToBytes(const nb::bytes& bytes) { return Bytes(bytes.c_str(), bytes.c_str() + bytes.size()); }

template <typename Characters>
nb::bytes FromBytes(const Characters& bytes) {
  return nb::bytes(bytes.data(), bytes.size());
}

nb::capsule Plugin(std::vector<int64_t> stablehlo_version, nb::object function) {
  auto compile = [held = Orphans::Hold(std::move(function))](std::string_view code,
                                                             std::string_view options) {
    return InPython([&] {
      nb::object program = nb::handle(held.get())(FromBytes(code), FromBytes(options));
      return std::move(nb::cast<Program&>(program));
    });
  };
  return nb::capsule(&LoadPlugin({std::move(stablehlo_version), std::move(compile)}), "pjrt_c_api");
}

Block::HostFunction HostFunction(nb::object function) {
  return [held = Orphans::Hold(std::move(function))](const std::vector<Bytes>& inputs) {
    return InPython([&] {
      nb::list arguments;
      for (const Bytes& input : inputs) arguments.append(FromBytes(input));
      std::vector<Bytes> outputs;
      for (nb::handle output : nb::handle(held.get())(arguments)) {
        outputs.push_back(ToBytes(nb::cast<nb::bytes>(output)));
      }
      return outputs;
    });
  };
}

void CheckInterrupt() {
  InPython([] {
    if (PyErr_CheckSignals() != 0) throw nb::python_error();
  });
}

// Takes a launch as far as phase 1. Its tensors are at most 512 bytes, in slots 0 to 7.
void ProbeOperator(int ordinal, const std::string& name, std::vector<Parameter> parameters) {
  constexpr Slot kSlots = 8;
  Block block;
  for (Slot slot = 0; slot < kSlots; ++slot) block.Allocate(slot, 512);
  block.Launch("a probe", Op::Named(name), std::move(parameters), Mode::kProbe);
  Submission submission(ordinal);
  Frame frame{submission, std::vector<Allocation>(kSlots)};
  block.Run(frame);
}

void BindBlock(nb::module_& m) {
  nb::class_<Block>(m, "Block")
      .def(nb::init<>())
      .def("allocate", &Block::Allocate)
      .def("release", &Block::Release)
      .def("assign", &Block::Assign)
      .def("own", &Block::Own)
      .def("launch",
           [](Block& block, std::string origin, std::string_view name,
              std::vector<Parameter> parameters) {
             block.Launch(std::move(origin), Op::Named(name), std::move(parameters), Mode::kRun);
           })
      .def("custom_call",
           [](Block& block, std::string_view target, std::vector<Operand> operands, Operand result,
              std::vector<int64_t> attributes) {
             block.CustomCall(Kernel::ForTarget(target), std::move(operands), std::move(result),
                              std::move(attributes));
           })
      .def("on_host",
           [](Block& block, nb::object function, std::vector<Extent> inputs,
              std::vector<Extent> outputs) {
             block.OnHost(HostFunction(std::move(function)), std::move(inputs), std::move(outputs));
           })
      .def(
          "loop",
          [](Block& block, Block condition, Slot predicate, Block body,
             std::optional<int64_t> count) {
            block.Loop(count, std::move(condition), predicate, std::move(body), CheckInterrupt);
          },
          nb::arg(), nb::arg(), nb::arg(), nb::arg().none())
      .def("case", &Block::Case);
}

}  // namespace

void Bind(nb::module_& m) {
  using NoGil = nb::call_guard<nb::gil_scoped_release>;
  nb::class_<Operand>(m, "Operand")
      .def("__init__", [](Operand* self, Slot slot, std::string_view dtype, Dims dims, Dims strides,
                          int64_t offset, Dims storage) {
        new (self) Operand{slot,
                           {DataTypeNamed(dtype), std::move(dims), std::move(strides), offset,
                            std::move(storage)}};
      });
  nb::class_<Scalar>(m, "Scalar")
      .def("__init__", [](Scalar* self, std::string_view dtype, nb::bytes value) {
        Scalar scalar{DataTypeNamed(dtype), {}};
        std::copy_n(value.c_str(), std::min(value.size(), scalar.bytes.size()),
                    scalar.bytes.begin());
        new (self) Scalar(scalar);
      });
  BindBlock(m);
  nb::class_<Program>(m, "Program")
      .def("__init__", [](Program* self, std::string name, int ordinal, nb::bytes device_assignment,
                          size_t slot_count, std::vector<size_t> argument_bytes, Slots donated,
                          std::vector<std::pair<Slot, nb::bytes>> constants, Block body,
                          std::vector<std::tuple<Slot, std::string, Dims>> results) {
        new (self) Program{std::move(name),
                           ordinal,
                           ToBytes(device_assignment),
                           slot_count,
                           std::move(argument_bytes),
                           std::move(donated),
                           {},
                           std::move(body),
                           {}};
        for (auto& [slot, bytes] : constants) self->constants.emplace_back(slot, ToBytes(bytes));
        for (auto& [slot, dtype, dims] : results) self->results.push_back({slot, dtype, dims});
      });

  m.def("pjrt_plugin", Plugin);
  m.def("data_type_code", [](std::string_view name) { return int{DataTypeNamed(name)}; });
  m.def("find_operator", [](const std::string& name) { Op::Named(name).symbols(); }, NoGil());
  m.def("probe_operator", ProbeOperator, NoGil());
  m.def("custom_call_signatures", [] {
    nb::dict signatures;
    for (const Kernel& kernel : Kernel::All()) {
      signatures[kernel.target().c_str()] = nb::make_tuple(kernel.attributes, kernel.in_place);
    }
    return signatures;
  });
}

}  // namespace jax_cann::pjrt
