// jax_cann._native: what Python needs from the C++ side. Importing it makes no CANN call.
#include <nanobind/nanobind.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "ops/staged.h"
#include "pjrt/bindings.h"
#include "pjrt/stream.h"

namespace nb = nanobind;
using namespace nb::literals;

namespace jax_cann {
namespace {

nb::dict StagedHandlers() {
  nb::dict handlers;
  for (size_t i = 0; i < Kernel::All().size(); ++i) {
    handlers[Kernel::All()[i].target().c_str()] =
        nb::capsule(reinterpret_cast<void*>(StagedHandler(i)));
  }
  return handlers;
}

void ProbeTarget(const std::string& target, const std::string& dtype,
                 const std::vector<Dims>& operand_shapes, const Dims& result_shape) {
  const Kernel& kernel = Kernel::ForTarget(target);
  std::vector<DeviceArray> operands;
  for (const Dims& dims : operand_shapes) operands.push_back({DataTypeNamed(dtype), dims, nullptr});
  Probe(kernel, operands, {DataTypeNamed(dtype), result_shape, nullptr},
        std::vector<int64_t>(kernel.attributes.size(), 0));
}

std::optional<std::string> PackageVersion(std::string package) {
  char version[128] = {};
  const auto query = Cann().aclsysGetVersionStr;
  if (query && query(package.data(), version) == ACL_SUCCESS) return version;
  return std::nullopt;
}

}  // namespace
}  // namespace jax_cann

NB_MODULE(_native, m) {
  using namespace jax_cann;
  using NoGil = nb::call_guard<nb::gil_scoped_release>;

  static nb::handle cann_error = nb::exception<Error>(m, "CannError", PyExc_RuntimeError);
  nb::register_exception_translator([](const std::exception_ptr& thrown, void*) {
    try {
      std::rethrow_exception(thrown);
    } catch (const Error& error) {
      // CANN's messages are not always UTF-8.
      nb::object text = nb::bytes(error.what()).attr("decode")("utf-8", "replace");
      nb::object raised = cann_error(text);
      raised.attr("code") = error.code;
      PyErr_SetObject(cann_error.ptr(), raised.ptr());
    }
  });

  m.def(
      "set_installation",
      [](std::string problem, std::string runtime, std::string base,
         std::vector<std::string> operators) {
        SetInstallation({problem, runtime, base, operators});
      },
      "problem"_a, "runtime"_a, "base"_a, "operators"_a, NoGil());
  m.def("npu_count", NpuCount, NoGil());
  m.def("soc_name", SocName, NoGil());
  m.def("saturates", Saturates, "ordinal"_a, NoGil());
  m.def("package_version", PackageVersion, "package"_a, NoGil());
  m.def("staged_handlers", StagedHandlers);
  m.def("probe", ProbeTarget, "target"_a, "dtype"_a, "operand_shapes"_a, "result_shape"_a, NoGil());
  m.def("shutdown", [] { Shutdown(pjrt::Stream::CloseAll); }, NoGil());
  pjrt::Bind(m);
}
